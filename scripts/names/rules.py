"""The judgements that go into the list of names. A key such as "plant.2" is a word's second sense in WordNet."""

# Broad kinds, the narrower first. The first that a thing belongs to goes into its prompt, and sets its group.
KINDS = {
    "dog": "animal", "bird": "animal", "fish": "animal", "butterfly": "animal", "beetle": "animal",
    "insect": "animal", "spider": "animal", "snake": "animal", "lizard": "animal", "turtle.2": "animal",
    "frog": "animal", "dinosaur": "animal", "monkey": "animal", "animal": "animal",
    "edible fruit": "food", "vegetable": "food", "beverage": "food", "food.2": "food", "food": "food",
    "fungus": "plant", "flower": "plant", "tree": "plant", "plant.2": "plant",
    "musical instrument": "object", "tool": "object", "weapon": "object", "toy": "object", "furniture": "object",
    "car": "vehicle", "boat": "vehicle", "ship": "vehicle", "aircraft": "vehicle", "vehicle": "vehicle",
    "clothing": "clothing", "room": "place", "building": "place",
}  # fmt: skip

# Words that cover many things are too vague to say, unless they are above, here, or on a list of everyday things.
PLAIN_ENOUGH = {
    "terrier", "spaniel", "hound", "retriever", "antelope", "rodent", "moth", "shark", "whale", "duck", "parrot",
    "mushroom", "orchid", "cactus", "fern", "lily", "grass", "palm", "pine", "oak", "shrub", "vine", "sailboat",
    "truck", "house", "tower", "bridge", "shop", "gun", "soup", "sauce", "salad", "dessert", "cheese", "bread",
}  # fmt: skip

# Left out with all their kinds: what would tell a person's faith or health, or leer at them, and what no photo shows.
LEFT_OUT = (
    "vestment", "habit.3", "yarmulke", "hijab", "burqa", "chador", "niqab", "yashmak", "turban", "kaffiyeh", "tallith",
    "prosthesis", "hearing aid", "iron lung", "catheter", "straitjacket.2", "hairpiece", "contraceptive",
    "drug", "undergarment", "lingerie",
    "microorganism", "hominid", "body part", "instrument of execution", "instrument of torture", "diet",
    "young", "pet", "male", "female", "civilian clothing", "creepy-crawly",
)  # fmt: skip
KEPT = ("brain", "skull", "skeleton.3", "feather", "wheelchair", "foal", "lamb", "calf", "puppy", "kitten")

# A thing is called by another of its words, or left out, rather than by one that holds any of these.
OFFENSIVE = {
    "ass", "bastard", "bitch", "cock", "coon", "darky", "dick", "dike", "dyke", "dummy", "dwarf", "eskimo", "faggot",
    "fagot", "gipsy", "gypsy", "hag", "hooker", "hottentot", "indian", "jackass", "jap", "jew", "jew's",
    "jewfish", "kaffir", "kafir", "midget", "negro", "nigger", "nipple", "oriental", "papoose", "prick", "pussy",
    "pussycat", "redneck", "redskin", "sambo", "shag", "slave", "squaw", "tit", "tits", "tramp", "vibrator",
    "blackface", "dildo", "nude", "golliwog", "golliwogg", "chink", "coolie", "ghetto", "slum", "hovel",
    "shanty", "brothel", "whorehouse",
    "madhouse", "bedlam", "poorhouse", "swastika", "noose", "gallows", "rape", "sucker", "loony", "junkie", "butt",
}  # fmt: skip

# A dated or odd word, and the usual one.
RENAMED = {
    "ant bear": "aardvark", "church building": "church", "firetruck": "fire truck", "hotdog": "hot dog",
    "cellphone": "cell phone", "hydrant": "fire hydrant", "postbox": "mailbox", "trashcan": "trash can",
    "drinking water": "water", "bike": "bicycle", "cocker spaniels": "cocker spaniel", "jews' harp": "jaw harp",
    "jewish rye bread": "rye bread", "true toad": "toad", "rollerskate": "roller skate", "iceskate": "ice skate",
}  # fmt: skip

# Found by reading the whole list. These are left out, but not their kinds.
_OF_PEOPLE = """abaya, ankle brace, anthropoid, arabian, argentine, athletic supporter, back brace, beard, beefcake,
    black sheep, bladder, bling bling, booby, bordello, borstal, bosom, brahman, breathalyzer, car bomb, chap, cincture,
    coif, coonskin cap, cope, cornish, crybaby tree, cur, deathbed, denture, douche, electronic fetal monitor, erection,
    eye patch, face veil, flasher, granny, gulag, hair, honky-tonk, hospice, jaw, knee brace, lap,
    large white, ligament,
    loincloth, mammogram, mutant, navel, neck brace, negligee, neighbor, nonsmoker, nursing home, nymph, orphanage,
    oxygen mask, pacemaker, parasite, peeper, pest, plaster cast, predator, purdah, redhead, screamer, simian, skullcap,
    small white, spanker, spit, support hose, sweatshop, swine, tampon, tear, thumb, toe, waist, welsh, workhouse"""
_LATIN = """aedes, amphibia, anas, anopheles, aphis, apis, arca, asio, aves, bufo, canis, coleoptera, culex, diptera,
    equus, falco, felis, hemiptera, hymenoptera, jynx, lates, lepidoptera, manis, meles, mollusca, mus, nepa, pongo,
    primates, protozoa, pseudomonas, rana, rattus, salmo, samia, strix, sula, sulla, troglodytes, uca, ursus,
    uta, vulpes"""
_NO_LOOK = """alley cat, baby grand, baryon, blackfish, brompton stock, bruin, carcass, carrion, choo-choo, commensal,
    concert grand, critter, cultivar, dickey-bird, diploid, eats, electron, eukaryote, flying bird, footage, foreground,
    gig, herbivore, honker, horse-trail, information superhighway, infrastructure, ingredient, internet, ion, kitty-cat,
    knit, lapdog, livestock, masterpiece, men's, motor vehicle, mouser, omnivore, photograph, picture, police dog,
    pollinator, pooch, portrait, presentation, prey, product, purebred, quack-quack, quadruped, reynard, scavenger,
    scenery, snapshot, stablemate, steed, stray, tennis camp, tomcat, toy dog, universe, used-car, virion, watchdog,
    ways, wish-wash, illustration, clip art, sketch, doodle, art"""
_JARGON = """airfoil, annelid, armament, baleen whale, baseball equipment, bowed stringed instrument,
    brush-footed butterfly, ceramic ware, champaign, cleaning implement, cleansing agent, communication system,
    concoction, conserve, control, converter, coupler, cricket equipment, crocodilian reptile, croquet equipment,
    cruciferous vegetable, drinking vessel, eared seal, eating apple, echinoderm, egg-laying mammal, exerciser,
    fixture, flightless bird, food grain, fresh bean, heat engine, ice mass, indicator, keyboard instrument,
    light source, marsh plant, mart, mechanical system, plumbing fixture, portable computer, quarters, regulator,
    religious residence, rotating mechanism, rotating shaft, saddle horse, semiconductor device, stable gear,
    steering system, storage space, storey, striker, sweet melon, textile machine, toothed whale, true cedar,
    true frog, true seal, video display, white goods, writing implement"""
UNSAID = {word.strip() for words in (_OF_PEOPLE, _LATIN, _NO_LOOK, _JARGON) for word in words.split(",")}

# What word frequencies and the inflect package get wrong.
UNCOUNTED = {
    "adobe", "amber", "armor", "artillery", "baggage", "bedding", "cardboard", "cattle", "chalk", "china", "clothing",
    "confetti", "coral", "cotton", "crockery", "cutlery", "denim", "earthenware", "equipment", "firewood", "foam",
    "foil", "footwear", "furniture", "garbage", "glassware", "gold", "graffiti", "gravel", "hardware", "hay", "ice",
    "jewelry", "knitting", "lace", "laundry", "lava", "lego", "luggage", "lumber", "machinery", "mail", "makeup",
    "money", "mud", "origami", "paper", "plywood", "porcelain", "pottery", "sand", "seaweed", "silverware", "snow",
    "soap", "stationery", "tableware", "tape", "tinsel", "toothpaste", "trash", "wallpaper", "wax", "wire", "wood",
    "wool", "water", "pantyhose", "yarn", "scissors", "pliers", "tongs", "tweezers", "forceps", "goggles",
    "pajamas", "trousers", "clothes",
}  # fmt: skip
PLURALS = {
    "can": "cans", "saw": "saws", "cactus": "cacti", "fungus": "fungi", "lotus": "lotuses", "pizza": "pizzas",
    "fern": "ferns", "salad": "salads", "cake": "cakes", "pie": "pies", "bonsai": "bonsai", "omelet": "omelets",
    "pineapple": "pineapples", "watermelon": "watermelons", "coconut": "coconuts", "lemon": "lemons",
    "orange": "oranges", "apple": "apples", "pomegranate": "pomegranates", "lime": "limes", "papaya": "papayas",
    "dice": "dice", "hanuman": "hanumans", "mine": "mines", "life": "lifes", "fez": "fezzes",
    "jack-in-the-box": "jack-in-the-boxes", "single-leaf": "single-leafs", "heart-leaf": "heart-leafs",
}  # fmt: skip
_TAKE_OES = ("potato", "tomato", "mango", "mosquito", "volcano", "buffalo", "domino", "torpedo", "cargo", "dingo")


def phrases(one: str, word: str, head: str, plural: str) -> tuple[str, str]:
    """A counted name's two phrases, with what `inflect` gets wrong in the plural of its head mended or left out."""
    if plural == head + "s" and head.endswith("s"):  # "sunglasses" is a plural already, and "thermos" is not.
        return word if head.endswith(("es", "ks", "rs")) else one, ""
    if plural == head + "es" and head.endswith("o") and head not in _TAKE_OES:
        plural = head + "s"
    plural = PLURALS.get(head) or plural.replace("zzes", "zes")
    if " of " in word:
        return one, word.replace(head, plural, 1)
    return one, word.removesuffix(head) + plural if word.endswith(head) else ""  # "a bow and arrow"


# What a picture is, if it is no photo. Each has its phrase and the prompts that stand for it.
NO_PHOTO = {
    "a screenshot": [
        "a screenshot of a website", "a screenshot of an app on a phone", "a screenshot of a program's window",
        "a screenshot of source code", "a screenshot of a terminal", "a screenshot of a spreadsheet",
        "a screenshot of a chat", "a screenshot of a dialog box with buttons",
    ],
    "a chart": [
        "a bar chart", "a line graph", "a pie chart", "a scatter plot", "a histogram", "a heat map with axes",
    ],
    "a diagram": ["a flow chart", "a diagram with boxes and arrows", "a circuit diagram", "a floor plan"],
    "a page of text": [
        "a page of text", "a scanned document", "black text on a white background", "a page of a scientific paper",
        "a printed form", "a page of handwriting", "white text on a black background", "a table of numbers",
    ],
    "a blank image": [
        "a blank white image", "a blank black image", "a plain grey background", "a solid colour background",
        "a smooth colour gradient",
    ],
    "random noise": ["random noise", "colourful random pixels", "television static"],
    "a pattern": ["an abstract geometric pattern", "a checkerboard pattern", "a pattern of stripes"],
    "a barcode": ["a barcode"],
    "a qr code": ["a qr code"],
    "a logo": ["a company logo"],
    "a map": ["a map"],
    "sheet music": ["sheet music"],
}  # fmt: skip

# People are not named. These take the votes that a portrait would otherwise give to a wig or a shirt.
PEOPLE = (
    "person", "man", "woman", "boy", "girl", "baby", "couple", "family", "crowd", "group of people", "face",
    "man's face", "woman's face", "selfie", "portrait", "old man", "old woman", "team", "bride and groom", "soldier",
    "tennis player", "baseball player", "soccer player", "skier", "snowboarder", "surfer", "skateboarder", "cyclist",
    "chef", "worker", "businessman", "police officer", "dancer", "child",
)  # fmt: skip

# How a thing may be shown. Each style's vector is the mean over its prompts and these subjects, less that of photos.
SUBJECTS = (
    "cat", "bird", "fish", "insect", "flower", "tree", "house", "car", "boat", "chair", "hammer", "guitar", "cake",
    "apple", "woman", "man",
)  # fmt: skip
PHOTO = ("a photo of a {}.",)
STYLES = (
    ("a drawing of a {}.", "a cartoon {}.", "clip art of a {}.", "a pencil sketch of a {}.",
    "a vector illustration of a {}."),
    ("a photo of a {} isolated on a white background.", "a product photo of a {} on a plain background."),
)  # fmt: skip
