"""A vision-language model, asked through an OpenAI-compatible chat endpoint."""

import base64
import importlib.util
import io
import json
import logging
import os
import re
import textwrap
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np
from ml_collections import ConfigDict
from PIL.Image import Image

from data_pipelines.common.progress import track
from data_pipelines.dataset.splits import PreparedSplit
from data_pipelines.errors import UserError, listing
from data_pipelines.records.box_formats import PREDICTION_FORMATS
from data_pipelines.records.scenes import Story
from skvg_jax.method import Answer, Clue, Method

_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)"
_COMMA = r"""[\])]?\s*[,;\s]\s*[\[(]?"""
# Four numbers in a row, as in [1, 2, 3, 4] or (1,2),(3,4), with any names and quotes taken out.
_BOX = re.compile(
    rf"(?<![\w.])(?<!\d,)(?<!\d, )({_NUMBER})" + rf"{_COMMA}({_NUMBER})" * 3 + r"(?!\d|\.\d|, ?\d)"
)
_CORNER_NAME = re.compile(r"""["']?\b(?:[xy]_?(?:[12]|min|max))["']?\s*[:=]\s*|["']""")
_NOT_THERE = re.compile(
    r"\bnot (there|present|visible|shown|found|pictured|in (the|this))\b|\babsent\b"
    r"|^\W*(none|null|\[\s*\])\W*$|\bno such\b",
    re.I,
)
_NONE = np.zeros((0, 4)), np.zeros(0)

_log = logging.getLogger(__name__)


class _Photo(NamedTuple):
    url: str
    sent: tuple[int, int]  # a reply in pixels is in those of the copy that was sent
    size: tuple[int, int]


class Vlm(Method):
    box_format = "xyxy"

    def __init__(self, config: ConfigDict, reads_story: bool) -> None:
        import openai  # noqa: PLC0415 (an extra)

        self._config, self._reads_story, self._errors = config, reads_story, openai.OpenAIError
        self._key = os.environ.get(config.key_variable) or "no key"
        self._client = openai.OpenAI(
            base_url=config.url,
            api_key=self._key,
            max_retries=config.retries,
            timeout=config.timeout,
        )

    def see(self, image: Image, size: tuple[int, int]) -> _Photo:
        image.save(jpeg := io.BytesIO(), "JPEG", quality=95)
        url = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
        return _Photo(url, image.size, size)

    def answer(self, photo: _Photo, story: Story) -> list[Answer]:
        with ThreadPoolExecutor(self._config.concurrency) as pool:
            replies = pool.map(
                lambda query: self._ask(photo, story.text, query.text), story.queries
            )
            return [answer for answer, _ in replies]

    def answer_split(self, split: PreparedSplit) -> Iterator[tuple[int, Answer]]:
        """An unreadable reply is no answer, so it earns nothing for an absent target either."""
        unreadable = []
        for index, (answer, readable) in self._replies(split):
            if readable:
                yield index, answer
            else:
                unreadable.append(f"{split.name}[{index}]: {answer.evidence[0].text}")
        if unreadable:
            _log.warning(listing(f"Unreadable replies: {len(unreadable)}", unreadable))

    def _replies(self, split: PreparedSplit) -> Iterator[tuple[int, tuple[Answer, bool]]]:
        pool, waiting = ThreadPoolExecutor(self._config.concurrency), deque[tuple[int, Future]]()

        def until(left: int) -> Iterator[tuple[int, tuple[Answer, bool]]]:
            while len(waiting) > left:
                index, reply = waiting.popleft()
                yield index, reply.result()

        try:
            for scene, image in track(split, f"Asking about {split.name}", split.asked):
                photo = self.see(image, scene.size)
                for story, query in ((s, q) for s in scene.stories for q in s.queries):
                    waiting.append(
                        (query.index, pool.submit(self._ask, photo, story.text, query.text))
                    )
                yield from until(4 * self._config.concurrency)
            yield from until(0)
        except UserError:  # the replies that did come are paid for
            pool.shutdown(cancel_futures=True)
            yield from ((i, r.result()) for i, r in waiting if not (r.cancelled() or r.exception()))
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _ask(self, photo: _Photo, story: str, query: str) -> tuple[Answer, bool]:
        """The answer, and whether the reply could be read."""
        texts = {"{story}": story if self._reads_story else "", "{query}": query}
        prompt = re.sub(
            r"\{story\}|\{query\}",
            lambda slot: json.dumps(texts[slot[0]], ensure_ascii=False),
            self._config.prompt,
        )
        content = [
            {"type": "image_url", "image_url": {"url": photo.url}},
            {"type": "text", "text": prompt},
        ]
        messages: Any = [{"role": "user", "content": content}]
        try:
            response = self._client.chat.completions.create(
                model=self._config.name,
                messages=messages,
                temperature=0,
                max_tokens=self._config.max_tokens,
            )
        except self._errors as error:
            cause = textwrap.shorten(str(error).replace(self._key, "[the key]"), 500)
            raise UserError(f"{self._config.url} did not answer: {cause}") from None
        choice = (getattr(response, "choices", None) or [None])[0]
        message = getattr(choice, "message", None)
        if refusal := getattr(message, "refusal", None):
            return Answer(*_NONE, (Clue(f"It refused: {refusal}"),)), False
        text = str(getattr(message, "content", None) or "").replace(self._key, "[the key]")
        if getattr(choice, "finish_reason", None) == "length":
            return Answer(*_NONE, (Clue(f"Cut off at model.max_tokens: {text[-100:]!r}"),)), False
        return self._read(text, photo)

    def _read(self, text: str, photo: _Photo) -> tuple[Answer, bool]:
        evidence = (Clue(f"It replied: {textwrap.shorten(text, 300)!r}"),)
        final = text.rpartition("</think>")[2]
        if found := _BOX.findall(_CORNER_NAME.sub("", final)):
            reading = PREDICTION_FORMATS[self._config.box_format]
            box = reading.corners(np.array(found[-1:], float), np.array([photo.sent], float))
            box = box * np.tile(np.divide(photo.size, photo.sent), 2)
            if (box[0, 2:] > box[0, :2]).all() and np.abs(box).max() < 2 * max(photo.size):
                return Answer(box, np.ones(1), evidence), True
        return Answer(*_NONE, evidence), not found and bool(_NOT_THERE.search(final))


def load(config: ConfigDict) -> Vlm:
    model, address = config.model, urlsplit(config.model.url)
    if address.scheme not in ("http", "https") or not address.hostname or not model.name:
        raise UserError("Give --config.model.url, as http://HOST/v1, and --config.model.name.")
    if address.username or address.query:
        raise UserError(f"A run stores model.url, so keep secrets in ${model.key_variable}.")
    if model.box_format not in PREDICTION_FORMATS:
        raise UserError(f"model.box_format takes one of {', '.join(PREDICTION_FORMATS)}.")
    if "{query}" not in model.prompt or model.concurrency < 1:
        raise UserError("model.prompt needs {query}, and model.concurrency at least 1.")
    if config.data.text != "q" and "{story}" not in model.prompt:
        raise UserError("model.prompt has no {story}. Add it, or pass --config.data.text=q.")
    if not importlib.util.find_spec("openai"):
        raise UserError('This method needs the openai library: pip install ".[vlm]"')
    return Vlm(model, config.data.text != "q")
