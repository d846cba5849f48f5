import re
from collections import Counter

from captk.store.names import MOST_WORDS, SHIPPED_LIST, lineage, parse_names

FORMS = {"a drawing of {}", "{} on a plain background"}
VAGUE = {"something", "someone", "an image", "a place", "food", "clothing", "an object"}
WORD = r"([\u0621-\u063a\u0641-\u064a]+|\{\})"  # Letters alone: no diacritics or tatweel.
PHRASE = re.compile(rf"{WORD}( {WORD}){{0,{MOST_WORDS - 1}}}")


def test_the_arabic_table_is_well_formed_and_covers_the_commonest_and_broadest_names():
    names = parse_names(SHIPPED_LIST.read_text(encoding="utf-8"))
    lines = SHIPPED_LIST.with_name("ar.tsv").read_text(encoding="utf-8").splitlines()
    senses = {(name.one, name.group) for name in names}
    header, *rows = (line.split("\t") for line in lines)
    assert header == ["name", "group", "one", "many"]
    for name, group, one, many in rows:
        assert PHRASE.fullmatch(one), name
        assert not many or PHRASE.fullmatch(many), name
        assert group in {"", "person"} or (name, group) in senses, name
        assert one.count("{}") == name.count("{}"), name

    translated = {name for name, group, *_ in rows if not group}
    assert len({(name, group) for name, group, *_ in rows}) == len(rows)
    assert translated <= {name.one for name in names} | FORMS | VAGUE

    commonest = [*dict.fromkeys(name.one for name in sorted(names, key=lambda name: -name.prior))][:3000]
    descendants = Counter(above for name in names for above in lineage(names, name.parent))
    broad = [names[row].one for row, count in descendants.items() if count >= 3]
    assert {*commonest, *broad} | FORMS | VAGUE <= translated
