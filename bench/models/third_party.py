"""Models of transformers and torchvision, unedited, from their published configurations.

Each function imports its own library, so that the other models run without it.
"""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn

from bench.models.operations import Operations

_CLASSES = 150  # ADE20K has so many.
_STAGES = ["stage1", "stage2", "stage3", "stage4"]


class Task(nn.Module):
    """Holds a library's model, with random inputs for it, and gives its loss."""

    def __init__(
        self, model: nn.Module, example: Callable[[int], list[Tensor]], loss: Callable[..., Tensor]
    ) -> None:
        super().__init__()
        self.model, self.example, self.loss = model, example, loss

    def forward(self, operations: Operations, *inputs: Tensor) -> Tensor:
        return self.loss(self.model, *inputs)


def upernet() -> Task:
    from transformers import ConvNextConfig, UperNetConfig, UperNetForSemanticSegmentation

    backbone = ConvNextConfig(hidden_sizes=[96, 192, 384, 768], out_features=_STAGES)
    config = UperNetConfig(backbone_config=backbone, auxiliary_in_channels=384, num_labels=_CLASSES)
    return Task(UperNetForSemanticSegmentation(config), _labelled_pixels, _own_loss)


def segformer() -> Task:
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    config = SegformerConfig(
        depths=[3, 4, 6, 3],
        hidden_sizes=[64, 128, 320, 512],
        decoder_hidden_size=768,
        num_labels=_CLASSES,
    )
    return Task(SegformerForSemanticSegmentation(config), _labelled_pixels, _own_loss)


def sam2_encoder() -> Task:
    from transformers import Sam2VisionConfig, Sam2VisionModel

    return Task(
        Sam2VisionModel(Sam2VisionConfig()),
        partial(_noise, (3, 1024, 1024)),
        lambda model, images: _power(model(images).fpn_hidden_states),
    )


def encodec() -> Task:
    """The quantiser is left out, as it passes no gradient."""
    from transformers import EncodecConfig, EncodecModel

    codec = EncodecModel(EncodecConfig())
    return Task(
        nn.Sequential(codec.encoder, codec.decoder),
        partial(_noise, (1, 48_000)),
        lambda model, audio: nn.functional.mse_loss(model(audio), audio),
    )


def hifigan(frames: int = 128) -> Task:
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    return Task(
        SpeechT5HifiGan(SpeechT5HifiGanConfig()),
        partial(_noise, (frames, 80)),
        lambda model, spectrograms: _power([model(spectrograms)]),
    )


def dac() -> Task:
    from transformers import DacConfig, DacModel

    def loss(model: nn.Module, audio: Tensor) -> Tensor:
        output = model(audio)
        return output.loss.mean() + nn.functional.mse_loss(output.audio_values, audio[:, 0])

    return Task(DacModel(DacConfig()), partial(_noise, (1, 16_384)), loss)


def resnet_fpn() -> Task:
    """This is the backbone of a Faster R-CNN that is trained from scratch."""
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

    backbone = resnet_fpn_backbone(
        backbone_name="resnet50", weights=None, norm_layer=nn.BatchNorm2d, trainable_layers=5
    )
    return Task(
        backbone,
        partial(_noise, (3, 800, 1216)),
        lambda model, images: _power(model(images).values()),
    )


def mask2former() -> Task:
    """Its own loss is left out, as that matches masks to labels on the CPU."""
    from transformers import Mask2FormerConfig, Mask2FormerModel, SwinConfig

    backbone = SwinConfig(drop_path_rate=0.3, out_features=_STAGES)
    return Task(
        Mask2FormerModel(Mask2FormerConfig(backbone_config=backbone)),
        partial(_noise, (3, 512, 512)),
        lambda model, images: _power(model(images).masks_queries_logits),
    )


def swin() -> Task:
    from torchvision.models import swin_t

    return Task(
        swin_t(weights=None),
        lambda batch: [torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))],
        lambda model, images, labels: nn.functional.cross_entropy(model(images), labels),
    )


def llama() -> Task:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=128_256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=131_072,
        rms_norm_eps=1e-5,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 500_000.0,
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
        tie_word_embeddings=True,
        use_cache=False,
    )
    return Task(
        LlamaForCausalLM(config),
        lambda batch: [torch.randint(config.vocab_size, (batch, 1024))],
        lambda model, tokens: _own_loss(model, tokens, tokens),
    )


def _noise(shape: tuple[int, ...], batch: int) -> list[Tensor]:
    return [torch.randn(batch, *shape)]


def _labelled_pixels(batch: int) -> list[Tensor]:
    return [torch.randn(batch, 3, 512, 512), torch.randint(_CLASSES, (batch, 512, 512))]


def _own_loss(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    return model(inputs, labels=labels).loss


def _power(outputs: Iterable[Tensor]) -> Tensor:
    """The sum of their mean squares stands in for the loss of a model that has none."""
    return sum(each.square().mean() for each in outputs)
