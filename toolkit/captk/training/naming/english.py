"""The English that is needed to find a name's phrase in a caption, and to tell what may stand beside it."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


DETERMINERS = _words("a an the some one two three four five six several many his her their its this these another")
COLLECTIVES = _words("group couple herd pair bunch flock row lot lots number variety assortment pile collection set")
LINKS = _words(
    "in on at with of and by near next to under over through across along down up into onto from behind beside inside"
    " outside around against above below between while that as for is are has have off out atop each"
)
OPEN_ENDS = LINKS | DETERMINERS | _words("front top side middle")
PEOPLE = _words(
    "man men woman women person people boy boys girl girls child children kid kids guy guys lady ladies baby toddler"
    " player players skier skiers surfer surfers snowboarder skateboarder someone crowd family male female batter"
    " rider riders worker workers chef cook adults friends students officer gentleman teenager bride groom he she"
    " his her him man's woman's person's someone's hand hands"
)
# Left out beside a name, since they must agree with its number.
AGREEING = _words("is are that which has have was were it's its it there")
# What may come before a name in a caption without people.
OPENINGS = ((), ("a", "close", "up", "of"))
# Where things are. The decoder sees these for itself, whatever the thing, so they may stand beside any name.
SETTINGS = _words(
    "table tables counter countertop desk shelf floor ground wall walls window door ceiling room kitchen bathroom"
    " bed couch chair bench blanket rug carpet plate plates bowl tray board pan basket box vase glass cup dish paper"
    " street road sidewalk city building buildings house fence bridge track tracks runway airport station lot park"
    " field grass grassy dirt sand rock rocks tree trees branch bush bushes leaves leaf forest woods garden yard hill"
    " hillside mountain mountains slope snow water ocean sea lake river pond beach shore wave waves sky air clouds"
    " court pole dock harbor zoo enclosure pen store market restaurant display top side front back middle edge"
    " background surface area day night view white black red blue green yellow brown orange pink purple gray silver"
    " wood stone brick metal cement tile hand hands stand stands park parks rest sit lay fly ride play open large small"
    " cutting standing sitting living dining parking a an the in on at of it up down out"
)
# A look-alike's parts and kin, which are not on the list of names or not by these words.
LEFTOVERS = _words(
    "trunk trunks tusk tusks horn horns tail neck necks head heads face mouth nose beak wing wings paw paws leg legs"
    " ear ears eye eyes teeth tongue fur mother herd flock animal animals racquet remote wii controller tennis baseball"
    " soccer teddy stuffed toy cell fire hot passenger jet plane planes tv doughnut doughnuts decker double ski skiing"
    " surfing skateboarding snowboarding surf skate trick bat game video traffic stop toppings food meal piece slice"
    " each other another together"
)
