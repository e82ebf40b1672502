"""The demo's page. It keeps nothing between requests, so tabs cannot mix their photos."""

import base64
import io
from functools import lru_cache
from itertools import cycle, pairwise

import gradio as gr
from markupsafe import Markup

from data_pipelines.errors import UserError
from data_pipelines.records.images import Photo, open_photo
from skvg_jax.inference.grounder import Grounder, Grounding
from skvg_jax.inference.illustration import illustration

_COLOURS = ("#0072b2", "#b35900", "#007a5a", "#a64d84", "#6b4fbb", "#7a6a00", "#00707a", "#8c564b")
_SHOWN_SIDE = 900


def demo_page(grounder: Grounder) -> gr.Blocks:
    def respond(photo: bytes | None, story: str, query: str) -> tuple[str, str]:
        if not photo or not (story.strip() or query.strip()):
            return "", "<p>Drop a photo, and type a story or a query.</p>"
        try:
            found = grounder(photo, story, query if query.strip() else None)
        except UserError as error:
            return "", Markup('<p role="alert">{}</p>').format(error)
        colours = dict(zip(found.cast, cycle(_COLOURS)))
        return _picture(photo, found, colours), _verdict(found) + _story(story, found, colours)

    with gr.Blocks(title="skvg-jax", analytics_enabled=False, delete_cache=(3600, 3600)) as page:
        with gr.Row():
            with gr.Column(scale=2):
                photo = gr.File(label="Photo", type="binary", height=140)
                story = gr.Textbox(label="Story", lines=5)
                query = gr.Textbox(label="Query", info="Leave it empty to see the story's cast.")
                button = gr.Button("Find", variant="primary")
            with gr.Column(scale=3):
                picture, answer = gr.HTML(elem_id="picture"), gr.HTML(elem_id="answer")
        events = [photo.change, story.submit, query.submit, button.click]
        gr.on(events, respond, [photo, story, query], [picture, answer], trigger_mode="always_last")
    return page


@lru_cache(4)
def _shown(photo: bytes) -> Photo:
    opened = open_photo(photo)
    opened.image.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    return opened


def _picture(photo: bytes, found: Grounding, colours: dict[str, str]) -> Markup:
    illustration(_shown(photo), [found], colours).save(jpeg := io.BytesIO(), "JPEG", quality=90)
    tag = Markup('<img alt="The photo, with its boxes" src="data:image/jpeg;base64,{}">')
    return tag.format(base64.b64encode(jpeg.getvalue()).decode())


def _verdict(found: Grounding) -> Markup:
    if not found.query:
        return Markup()
    boxes = "; ".join(", ".join(f"{side:.0f}" for side in box) for box in found.boxes)
    verdict = f"box {boxes}, score {found.score:.2f}" if found.box else "not in the picture"
    clues = Markup().join(Markup("<li>{}</li>").format(clue.text) for clue in found.evidence)
    return Markup("<h3>“{}”: {}</h3><ul>{}</ul>").format(found.query, verdict, clues)


def _story(story: str, found: Grounding, colours: dict[str, str]) -> Markup:
    """Each mention in the colour of its person's box. Of nested ones, the inner shows."""
    spans = {span: colours[name] for name, spans in found.mentions.items() for span in spans}
    mark = Markup('<mark style="background: {}; color: white; border-radius: 3px">{}</mark>')
    parts = []
    for start, end in pairwise(sorted({0, len(story), *(at for span in spans for at in span)})):
        around = [span for span in spans if span[0] <= start and end <= span[1]]
        inner = min(around, key=lambda span: span[1] - span[0], default=None)
        parts.append(mark.format(spans[inner], story[start:end]) if inner else story[start:end])
    return Markup('<p style="white-space: pre-wrap">{}</p>').format(Markup().join(parts))
