"""From Label Studio's export to a dataset.

The fixture is an export of Label Studio 1.23.2, on the pictures of `draw_photos`. It is
model-labelled: a script typed its texts and dragged its boxes in the real editor, in a browser.
"""

import json

import pytest
from PIL import Image, ImageDraw

from data_pipelines.errors import UserError
from data_pipelines.from_label_studio import LABELLING_CONFIG
from data_pipelines.importers.label_studio import convert, split_images
from data_pipelines.records.annotations import read_annotations
from data_pipelines.records.source import open_source
from tests.commands import DATA, refusal, run

EXPORT = DATA / "label_studio_export.json"
RED, BLUE = (40, 60, 160, 240), (240, 30, 360, 120)
LABELLED = (
    "plain.jpg",
    "Café terrace (2).JPG",
    "sideways.jpg",
    "day 1/a+b é.png",
    "day 2/a+b é.png",
)
COMMAND = "data_pipelines.from_label_studio"


def draw_photos(folder):
    picture = Image.new("RGB", (400, 300), "lightgrey")
    for box, colour in ((RED, "red"), (BLUE, "blue")):
        ImageDraw.Draw(picture).rectangle(box, colour)
    for number, name in enumerate((*LABELLED, "skipped.jpg")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture.putpixel((0, 20 * number), (0, 0, 0))  # so that none is a copy
        picture.save(folder / name)
    exif = Image.Exif()
    exif[274] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(folder / "sideways.jpg", exif=exif)
    return folder


@pytest.fixture
def photos(tmp_path):
    return draw_photos(tmp_path / "photos")


@pytest.fixture
def tasks():
    return json.loads(EXPORT.read_bytes())


def converted(tasks, photos, **options):
    export, out = photos.parent / "export.json", photos.parent / "out"
    export.write_text(json.dumps(tasks))
    convert(export, photos, out, **options)
    splits = read_annotations(open_source(str(out)), "auto")
    return [record for records in splits.values() for record in records]


def task_of(tasks, name):
    [task] = (task for task in tasks if task["data"]["image"].endswith(name))
    return task


def items(task, control):
    return [item for item in task["annotations"][0]["result"] if item["from_name"] == control]


@pytest.mark.slow
def test_the_real_export_becomes_a_dataset(photos, tmp_path):
    out = tmp_path / "out"
    printed = run(COMMAND, "--export", EXPORT, "--images", photos, "--out", out)
    splits = read_annotations(open_source(str(out)), "auto")
    images = [{record.image for record in splits[name]} for name in ("train", "val", "test")]
    assert list(map(len, images)) == [3, 1, 1]
    assert set().union(*images) == {f"images/{name}" for name in LABELLED}
    assert f"train: 3 images, {len(splits['train'])} queries" in printed
    for name in LABELLED:
        assert (out / "images" / name).read_bytes() == (photos / name).read_bytes()
        records = [r for found in splits.values() for r in found if r.image == f"images/{name}"]
        assert [(r.story, r.query, r.level, r.problem) for r in records] == [
            ("Zoë owns the red crate.", "Zoë's crate", "hard", None),
            ("Ben painted a crate blue.", "the blue crate", "easy", None),
        ]
        assert [r.box for r in records] == [pytest.approx(box, abs=2) for box in (RED, BLUE)]


@pytest.mark.slow
def test_the_config_is_printed():
    assert run(COMMAND, "--print_config") == LABELLING_CONFIG.read_text()


@pytest.mark.parametrize(
    ("rotation", "box"),
    [(90, (140, 90, 200, 190)), (30, (170, 90, 286.603, 191.962)), (270, (200, 0, 260, 90))],
)
def test_a_turned_box_becomes_the_upright_box_around_it(tasks, photos, rotation, box):
    task = task_of(tasks, "plain.jpg")
    items(task, "box")[0]["value"].update(x=50, y=30, width=25, height=20, rotation=rotation)
    assert converted([task], photos)[0].box == pytest.approx(box, abs=0.01)


def test_every_annotation_counts_unless_it_was_cancelled(tasks, photos):
    task = task_of(tasks, "plain.jpg")
    again = json.loads(json.dumps(task["annotations"][0]).replace("owns", "sold"))
    task["annotations"] += [again, task["annotations"][0] | {"was_cancelled": True}]
    records = converted([task], photos)
    assert (len(records), len({record.story for record in records})) == (4, 3)


def test_each_query_of_a_box_is_a_record(tasks, photos):
    task = task_of(tasks, "plain.jpg")
    items(task, "query")[0]["value"]["text"].append("the red one")
    first, second, _ = converted([task], photos)
    assert (second.query, second.box) == ("the red one", first.box)


@pytest.mark.parametrize(
    "url",
    [
        "/data/local-files/?d=trip%5Cday%202%5Ca%2Bb%20e%CC%81.png",
        "s3://bucket/trip/day 2/a+b é.png",
        "https://example.com/day%202/a%2Bb%20%C3%A9.png?signature=1",
    ],
)
def test_photos_are_found_from_any_storage(tasks, photos, url):
    task = task_of(tasks, "plain.jpg") | {"data": {"image": url}}
    assert converted([task], photos)[0].image == "images/day 2/a+b é.png"


def test_a_namesake_in_another_folder_is_not_taken_for_a_missing_photo(tasks, photos):
    (photos / "day 2/a+b é.png").unlink()
    with pytest.raises(UserError, match=r"day 2/a\+b é.png\): no such photo"):
        converted(tasks, photos)


def test_all_problems_are_named_at_once_or_skipped(tasks, photos):
    plain = task_of(tasks, "plain.jpg")
    for item in (items(plain, "query")[0], *items(plain, "story_2")):
        plain["annotations"][0]["result"].remove(item)
    Image.new("RGB", (300, 400)).save(photos / "sideways.jpg")
    (photos / "day 1/Café terrace (2).JPG").write_bytes(b"")
    lost = plain | {"id": 99, "data": {"image": "/data/upload/1/0123abcd-lost.jpg"}}
    with pytest.raises(UserError) as refused:
        converted([*tasks, lost], photos)
    for cause in (
        "(plain.jpg), box 1: has no query",
        "(plain.jpg), box 2: belongs to story_2, which is empty",
        "drawn on a 400x300 picture, but the photo is 300x400",
        "could be any of Café terrace (2).JPG, day 1/Café terrace (2).JPG",
        "task 99 (/data/upload/1/0123abcd-lost.jpg): no such photo",
    ):
        assert cause in str(refused.value)
    assert {path.name for path in photos.parent.iterdir()} == {"photos", "export.json"}
    kept = {record.image for record in converted([*tasks, lost], photos, skip_invalid=True)}
    assert kept == {"images/day 1/a+b é.png", "images/day 2/a+b é.png"}


def test_another_export_format_is_refused(photos):
    with pytest.raises(UserError, match="JSON-MIN"):
        converted([{"id": 1, "image": "/data/upload/1/plain.jpg", "box": []}], photos)


@pytest.mark.slow
def test_a_folder_with_files_is_never_written_to(photos):
    before = sorted(photos.rglob("*"))
    message = refusal(COMMAND, "--export", EXPORT, "--images", photos, "--out", photos)
    assert "already exists" in message
    assert sorted(photos.rglob("*")) == before


def test_the_split_depends_on_the_seed_and_not_on_the_order():
    names = {f"{number}.jpg": str(number) for number in range(50)}
    splits = split_images(names, 0)
    assert list(map(len, splits.values())) == [30, 10, 10]
    assert sorted(name for part in splits.values() for name in part) == sorted(names)
    assert split_images(dict(reversed(names.items())), 0) == splits != split_images(names, 1)


def test_copies_of_a_photo_stay_in_one_split(tasks, photos):
    original = Image.open(photos / "plain.jpg")
    for name in LABELLED[3:]:
        original.save(photos / name)  # the same pixels, in another format
    converted(tasks, photos)
    splits = read_annotations(open_source(str(photos.parent / "out")), "auto")
    images = [{record.image[7:] for record in records} for records in splits.values()]
    assert any({"plain.jpg", *LABELLED[3:]} <= names for names in images)
    assert sum(map(len, images)) == 5


def test_what_a_killed_import_left_is_removed(tasks, photos):
    (photos.parent / ".out.skvg-partial/dataset/images").mkdir(parents=True)
    converted(tasks, photos)
    assert {path.name for path in photos.parent.iterdir()} == {"photos", "export.json", "out"}
