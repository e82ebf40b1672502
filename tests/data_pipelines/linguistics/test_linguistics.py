"""Head entities, clusters and links, with `--coref rules`."""

import json
import subprocess
import sys

import pytest

from benchmarks import links as scorer
from data_pipelines.errors import UserError
from data_pipelines.linguistics.analyser import Analyser
from data_pipelines.records.analysis import StoryAnalysis

DUEL = (
    "The man on the far right of the image is Spider-Man Bruce. A spider is painted on his back. "
    "His enemy Brandon floats across from him. Brandon's servant Tom is behind Brandon, holding a "
    "cane in his hand."
)
DINNER = (
    "The man on the far left is Jake, and to his right, the woman with glasses is his colleague "
    "Mia. Jake raises a wine glass, Carol sits opposite him with her glass on the table. Mia wants "
    "to thank Alan, who is too tired to speak."
)
FAMILY = (
    "Anna, who is Paul's sister, stays at home. On the sofa sits her husband David. Behind David "
    "is their son, Tim. The one with a beard is Paul. A dog named Rex chews a red ball."
)


@pytest.fixture(scope="module")
def analyser():
    return Analyser("rules", "en_core_web_sm")


def analyse(analyser, story, *queries):
    [analysis] = analyser.analyse([(story, queries)])
    return analysis


def words(text, spans):
    return [text[start:end] for start, end in spans]


def linked(analyser, story, query):
    return words(story, analyse(analyser, story, query).queries[0].mentions)


@pytest.mark.parametrize(
    ("query", "head"),
    [
        ("Jake's wine glass", "glass"),
        ("Bruce's enemy Brandon", "enemy"),
        ("tie", "tie"),
        ("The person Mia wants to thank", "person"),
        ("the boss of the man who cannot swim", "boss"),
        ("The man racing for a cup", "man"),
        ("Jake and Mia's black and white dog", "dog"),
        ("Alan's sister-in-law", "sister-in-law"),
        ("Who is Mia's colleague?", "colleague"),
    ],
)
@pytest.mark.parametrize("case", [str, str.lower, str.upper, str.title])
def test_head_in_any_letter_case(analyser, query, head, case):
    [found] = analyse(analyser, f"{DUEL} {DINNER}", case(query)).queries
    assert query[slice(*found.head)] == head


@pytest.mark.parametrize(
    ("story", "query", "mentions"),
    [
        (DUEL, "Brandon's servant", ["servant", "Tom", "his"]),
        (DUEL, "BRUCE'S ENEMY", ["enemy", "Brandon", "Brandon", "Brandon"]),
        (DUEL, "Bruce", ["man", "Spider-Man Bruce", "his", "His", "him"]),
        (DUEL, "the cane in Tom's hand", ["cane"]),
        (DUEL, "Tom's master", ["enemy", "Brandon", "Brandon", "Brandon"]),
        (DINNER, "the person who is too tired to speak", ["Alan"]),
        (DINNER, "The person Mia wants to thank", ["Alan"]),
        (DINNER, "Mia's colleague", ["man", "Jake", "his", "his", "Jake", "him"]),
        (FAMILY, "Tim's uncle", ["Paul", "one", "Paul"]),
        (FAMILY, "the mother of Paul's nephew", ["Anna", "sister", "her"]),
        (FAMILY, "the dog", ["dog", "Rex"]),
    ],
)
def test_links(analyser, story, query, mentions):
    assert linked(analyser, story, query) == mentions


def test_a_thing_links_to_its_owners_own(analyser):
    jakes, carols = analyse(analyser, DINNER, "Jake's glass", "Carol’s glass").queries
    first, second = DINNER.index("glass,"), DINNER.index("glass on")
    assert jakes.mentions == ((first, first + 5),)
    assert carols.mentions == ((second, second + 5),)


@pytest.mark.parametrize(
    ("story", "query"),
    [
        (DINNER, "Alan's glass"),
        (DINNER, "the glass"),
        (DINNER, "Zed's colleague"),
        (DINNER, "the person"),
        (DUEL, "Brandon's computer"),
        (FAMILY, "the blue ball"),
        (FAMILY, "Tim's sister"),
    ],
)
def test_unsure_links_nothing(analyser, story, query):
    assert linked(analyser, story, query) == []


@pytest.mark.parametrize(
    ("story", "cluster"),
    [
        # Nobody stands behind themselves, or is their own brother.
        ("Kim waves. Sasha stands behind her.", ["Kim", "her"]),
        ("Kim waves. On her left is Sasha.", ["Kim", "her"]),
        # Kim's sex is known only from the earlier pronoun.
        ("Kim hugs her friend Sasha. He smiles.", ["friend", "Sasha", "He"]),
        ("A woman waits by the door. Her name is Rose.", ["woman", "Her", "Rose"]),
        ("Tom waves. A man in red sits down. He is Sam.", ["man", "He", "Sam"]),
        ("Seated by the window is Ann, a vet. She reads.", ["Ann", "vet", "She"]),
        ("The boy in blue, Rowan, a keen diver, swims.", ["boy", "Rowan", "diver"]),
    ],
)
def test_clusters(analyser, story, cluster):
    assert cluster in [words(story, found) for found in analyse(analyser, story).clusters]


def test_offsets_survive_accents_quotes_and_odd_spacing(analyser):
    story = "“Hello,”  says Zoë.\n\nZoë’s uncle José  🙂 holds a cup. José is tired."
    assert linked(analyser, story, "zoë’s uncle") == ["uncle", "José", "José"]


@pytest.mark.parametrize("story", ["", "  ", "... , and , who", "is is is", "his 's of her"])
def test_odd_texts_link_nothing(analyser, story):
    analysis = analyse(analyser, story, "", "?", "of", "his", "Jake's hat")
    assert [query.mentions for query in analysis.queries] == [()] * 5


def test_analyses_stream_in_order_and_ignore_their_neighbours(analyser):
    def stories():
        for number in range(10**9):
            yield (
                (DUEL, ["Tom"])
                if number == 129
                else (f"Ann has {number} hats.", ["hats"] * (number % 3))
            )

    stream = analyser.analyse(stories())
    first = [next(stream) for _ in range(130)]
    assert [len(analysis.queries) for analysis in first[:6]] == [0, 1, 2, 0, 1, 2]
    assert first[128].parse.text == "Ann has 128 hats."
    assert first[129] == analyse(Analyser("rules", "en_core_web_sm"), DUEL, "Tom")


def test_json_round_trip(analyser):
    analysis = analyse(analyser, DINNER, "Jake's glass", "")
    assert StoryAnalysis.from_json(json.loads(json.dumps(analysis.to_json()))) == analysis


@pytest.mark.slow
def test_the_rules_do_not_need_spacy():
    code = "import sys, data_pipelines.linguistics.entity_linking; sys.exit('spacy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_mistakes_name_their_remedy(tmp_path):
    with pytest.raises(UserError, match="--spacy_model"):
        Analyser("rules", str(tmp_path / "nothing"))
    with pytest.raises(UserError, match="fastcoref or rules"):
        Analyser("neural", "en_core_web_sm")


def test_scorer_counts_by_level():
    gold = {
        0: {"level": "easy", "head": [4, 7], "mentions": [[0, 3], [9, 12]]},
        1: {"level": "hard", "head": [0, 3], "mentions": [[5, 8], [20, 22]]},
    }
    guessed = {0: {"head": [0, 7], "mentions": [[0, 3], [14, 16], [17, 19]]}}
    lines = scorer.table(scorer.count(guessed, gold)).splitlines()[2:]
    assert [" ".join(line.split()) for line in lines] == [
        "| overall | 2 | 50.0 | 33.3 | 25.0 |",
        "| easy | 1 | 100.0 | 33.3 | 50.0 |",
        "| hard | 1 | 0.0 | - | 0.0 |",
    ]
