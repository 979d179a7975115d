"""A segmentation head: feature maps grown to one size, then logits grown to the image's."""

import torch
import torch.nn.functional as F

import tessreduce

device = "cuda" if torch.cuda.is_available() else "cpu"
WIDTHS, CLASSES = (16, 32, 64), 5


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.projections = torch.nn.ModuleList(torch.nn.Conv2d(width, 24, 1) for width in WIDTHS)
        self.classifier = torch.nn.Conv2d(24, CLASSES, 1)

    def forward(self, maps, image_size, resize=tessreduce.interpolate):
        projected = [project(each) for project, each in zip(self.projections, maps)]
        fused = sum(resize(each, maps[0].shape[2:], mode="bilinear") for each in projected)
        return resize(self.classifier(fused.relu()), image_size, mode="bilinear")


head = Head().to(device, torch.float64)
for height, width in (96, 128), (75, 101):  # A new size costs a plan, and seldom a kernel.
    shapes = [(2, n, -(-height // step), -(-width // step)) for n, step in zip(WIDTHS, (4, 8, 16))]
    maps = [torch.randn(shape, dtype=torch.float64, device=device) for shape in shapes]
    labels = torch.randint(CLASSES, (2, height, width), device=device)

    def gradients(resize, maps=maps, labels=labels):
        loss = F.cross_entropy(head(maps, labels.shape[1:], resize), labels)
        return torch.autograd.grad(loss, [*head.parameters()])

    torch.testing.assert_close(gradients(tessreduce.interpolate), gradients(F.interpolate))

# Labels are integers, which the nearest modes copy. They have no channels, so name the axes.
coarse = tessreduce.interpolate(labels, scale_factor=0.25, mode="nearest-exact", axes=(1, 2))
assert coarse.shape == (2, 18, 25)
