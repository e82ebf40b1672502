"""The closed classes of words that the rules rely on."""


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


MALE = word_set("""
    he him his himself man boy guy gentleman lad male mr sir father dad son brother husband uncle
    nephew grandfather grandpa grandson boyfriend fiance groom bridegroom godfather godson
    stepfather stepson brother-in-law father-in-law son-in-law king prince waiter businessman
    policeman salesman fellow
""")
FEMALE = word_set("""
    she her hers herself woman girl lady female mrs ms miss madam mother mom mum daughter sister
    wife aunt niece grandmother grandma granddaughter girlfriend fiancee bride godmother
    goddaughter stepmother stepdaughter sister-in-law mother-in-law daughter-in-law queen princess
    waitress actress hostess maid businesswoman policewoman widow
""")

# A kinship term as steps from its owner: to a (p)arent, (c)hild, (s)ibling or (m)ate.
KINSHIP = {
    noun: tuple(paths.split("|"))
    for paths, nouns in {
        "p": "parent father dad mother mom mum stepfather stepmother",
        "c": "child kid baby son daughter stepson stepdaughter",
        "s": "sibling brother sister twin",
        "m": "spouse husband wife boyfriend girlfriend fiance fiancee bride groom lover",
        "pp": "grandparent grandfather grandpa grandmother grandma",
        "cc": "grandchild grandson granddaughter",
        "ps|psm": "uncle aunt",
        "sc|msc": "nephew niece",
        "psc": "cousin",
        "ms|sm": "brother-in-law sister-in-law",
        "mp": "father-in-law mother-in-law",
        "cm": "son-in-law daughter-in-law",
    }.items()
    for noun in nouns.split()
}

# Nouns that say nothing of a person beyond, at most, sex and age.
PLAIN_PEOPLE = word_set("""
    person one someone somebody figure individual character adult man woman guy gentleman lady lad
    male female boy girl child kid baby toddler teenager teen fellow
""")
# Other roles are known by their endings, or by standing beside a name.
ROLES = word_set("""
    friend colleague boss enemy rival guest host chef cook coach guide judge nurse pilot umpire
    referee captain chief student pupil servant assistant agent client patient secretary
    detective spy thief guard clerk athlete apprentice employee subordinate companion opponent
    teacher master manager employer mentor leader owner partner neighbor neighbour coworker
    customer driver doctor lawyer officer player classmate roommate teammate
""")
PEOPLE = MALE | FEMALE | frozenset(KINSHIP) | PLAIN_PEOPLE | ROLES
_ROLE_ENDINGS = ("er", "or", "ist", "ian", "mate", "man")

# These take names and pronouns as people do.
ANIMALS = word_set("""
    animal pet dog puppy cat kitten horse pony cow calf sheep lamb goat elephant bird parrot bear
    giraffe zebra monkey rabbit doll robot
""")

TIMES = word_set("""
    today tonight tomorrow yesterday morning afternoon evening night day week month year time
    monday tuesday wednesday thursday friday saturday sunday january february march july
    september october november december christmas easter halloween
""")


def sex_of(word: str) -> str | None:
    return "male" if word in MALE else "female" if word in FEMALE else None


def may_be_person(noun: str) -> bool:
    return noun in PEOPLE or noun.endswith(_ROLE_ENDINGS)
