"""The PyTorch side: KeViLI from transformers' and torch's own layers, and Grounding DINO Tiny."""

import ctypes
import os
import sys
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers.models.detr import modeling_detr

from benchmarks.epoch import Epoch
from benchmarks.workload import Program, Work, make_batch
from data_pipelines.batching.batch import Batch

_REPEATED_LAYERS = ("SwinLayer", "GroundingDinoEncoderLayer", "GroundingDinoDecoderLayer")


class TorchKeViLI(nn.Module):
    """Takes images x stories x queries; with one story and one query it is the published way."""

    def __init__(self) -> None:
        super().__init__()
        resnet = transformers.ResNetConfig(out_features=["stage4"])
        self.resnet = transformers.ResNetBackbone(resnet)
        modeling_detr.replace_batch_norm(self.resnet)
        self.resnet.embedder.requires_grad_(False)
        self.resnet.encoder.stages[0].requires_grad_(False)
        self.projection = nn.Linear(2048, 256)
        detr = transformers.DetrConfig(backbone_config=resnet, attn_implementation="sdpa")
        self.encoder = modeling_detr.DetrEncoder(detr)
        self.places = nn.Parameter(torch.randn(400, 256))
        self.bert = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
        self.text_projection = nn.Linear(768, 256)
        self.knowledge = nn.TransformerDecoder(
            nn.TransformerDecoderLayer(256, 8, batch_first=True), 6
        )
        self.reg_token = nn.Parameter(torch.zeros(1, 1, 256))
        self.interaction = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(256, 8, batch_first=True), 6, enable_nested_tensor=False
        )
        self.head = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 4), nn.Sigmoid())

    def forward(self, pixels: Tensor, pixel_mask: Tensor, batch: Batch) -> Tensor:
        images, stories, queries = batch.indices.shape
        x = self.projection(self.resnet(pixels).feature_maps[0].flatten(2).transpose(1, 2))
        mask, places = pixel_mask[:, ::32, ::32].flatten(1), self.places[None, : x.shape[1]]
        x = self.encoder(x, mask, spatial_position_embeddings=places).last_hidden_state + places

        story, story_mask = self._read(batch.story_ids, batch.story_mask)
        x, mask = x.repeat_interleave(stories, 0), mask.repeat_interleave(stories, 0)
        x = self.knowledge(
            x, story, tgt_key_padding_mask=~mask, memory_key_padding_mask=~story_mask
        )

        query, query_mask = self._read(batch.query_ids, batch.query_mask)
        x, mask = x.repeat_interleave(queries, 0), mask.repeat_interleave(queries, 0)
        x = torch.cat([self.reg_token.expand(len(x), 1, -1), query, x], 1)
        mask = torch.cat([query_mask[:, :1], query_mask, mask], 1)
        boxes = self.head(self.interaction(x, src_key_padding_mask=~mask)[:, 0]).float()
        if not self.training:
            return boxes
        target = batch.boxes.reshape(images * stories * queries, 4) / 640
        corners = torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)
        return nn.functional.smooth_l1_loss(corners, target, beta=0.01) + 1 - _giou(corners, target)

    def _read(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        ids, mask = ids.flatten(0, -2), mask.flatten(0, -2)
        return self.text_projection(self.bert(ids, mask).last_hidden_state), mask


def _giou(a: Tensor, b: Tensor) -> Tensor:
    def area(low: Tensor, high: Tensor) -> Tensor:
        return (high - low).clamp(min=0).prod(1)

    overlap = area(a[:, :2].max(b[:, :2]), a[:, 2:].min(b[:, 2:]))
    union = area(a[:, :2], a[:, 2:]) + area(b[:, :2], b[:, 2:]) - overlap
    hull = area(a[:, :2].min(b[:, :2]), a[:, 2:].max(b[:, 2:]))
    return (overlap / union - (hull - union) / hull).mean()


class GroundingDino(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        config = transformers.GroundingDinoConfig()  # its defaults are the tiny model
        self.model = transformers.GroundingDinoForObjectDetection(config)

    def forward(self, pixels: Tensor, pixel_mask: Tensor, batch: Batch) -> Tensor:
        ids, mask = batch.query_ids.flatten(0, -2), batch.query_mask.flatten(0, -2)
        label = {
            "class_labels": ids.new_zeros(1, dtype=torch.long),
            "boxes": batch.boxes.new_tensor([[0.45, 0.55, 0.3, 0.7]]),
        }
        outputs = self.model(
            pixel_values=pixels,
            pixel_mask=pixel_mask.long(),
            input_ids=ids.long(),
            attention_mask=mask.long(),
            labels=[label] * len(ids) if self.training else None,
        )
        return outputs.loss if self.training else outputs.pred_boxes


def program(work: Work, setting: str) -> Program:
    """`setting` is float32 or bfloat16, either with "+compile"."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    model = TorchKeViLI() if work.model == "kevili" else GroundingDino()
    model = model.to(device, memory_format=torch.channels_last).train(work.training)
    optimizer = torch.optim.AdamW(
        [p for p in model.parameters() if p.requires_grad], 1e-6, fused=True
    )
    if "compile" in setting and work.model == "kevili":
        model.compile(mode="reduce-overhead" if device == "cuda" else None)  # with CUDA graphs
    elif "compile" in setting:  # its matcher and its text masks would break a whole graph
        for module in model.modules():
            if type(module).__name__ in _REPEATED_LAYERS:
                module.compile(dynamic=False)
    on_host = _tensors([make_batch(work)])
    on_host = [array.pin_memory() if device == "cuda" else array for array in on_host]
    loader = _loader(work, device) if work.steps else None
    autocast = torch.autocast(device, torch.bfloat16, enabled="bfloat16" in setting)

    def step(on_host: list[Tensor], update: bool) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        with torch.inference_mode(not work.training), autocast:
            batch = Batch._make(array.to(device, non_blocking=True) for array in on_host)
            pixels = (batch.images.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
            pixel_mask = torch.zeros(pixels[:, 0].shape, dtype=torch.bool, device=device)
            pixel_mask[:, : work.picture[0], : work.picture[1]] = True
            result = model(pixels, pixel_mask, batch)
        if work.training:
            result.backward()
        if work.training and update:
            optimizer.step()
            optimizer.zero_grad()
        return result

    def call(update: bool) -> Tensor:
        if not loader:
            return step(on_host, update)
        for number, batch in enumerate(loader, 1):
            result = step(batch, number % work.parts == 0)
        return result

    def profiler(folder: Path) -> torch.profiler.profile:
        write = torch.profiler.tensorboard_trace_handler(str(folder), use_gzip=True)
        return torch.profiler.profile(on_trace_ready=write)

    peak = torch.cuda.max_memory_allocated if device == "cuda" else lambda: None
    return Program(call, Tensor.cpu, peak, profiler, _free_memory)


def _free_memory() -> None:
    """Or an idle peer would hold gigabytes that the next side needs."""
    torch.cuda.empty_cache()
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)


def _loader(work: Work, device: str) -> DataLoader:
    return DataLoader(
        cast(Any, Epoch(work)),
        work.images,
        shuffle=True,
        num_workers=min(os.cpu_count() or 1, 16) if device == "cuda" else 1,
        collate_fn=_tensors,
        pin_memory=device == "cuda",
        multiprocessing_context="fork",
        persistent_workers=True,
    )


def _tensors(parts: list[Batch]) -> list[Tensor]:
    whole = Batch._make(map(np.concatenate, zip(*parts, strict=True)))
    return [torch.as_tensor(array) for array in whole._replace(seeds=0)]
