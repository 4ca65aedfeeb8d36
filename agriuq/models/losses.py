"""A user's own loss, in the form that the table of losses holds."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from agriuq.config.schema import IGNORE
from agriuq.errors import UserError, first_line


@dataclass(frozen=True)
class UserLoss:
    """A `Loss` that gives each stacked member's batch to `function(logits, labels)`."""

    name: str
    function: Callable[..., Tensor]

    def __call__(
        self, log_p: Tensor, labels: Tensor, class_weights: Tensor | None, sets: int
    ) -> Tensor:
        """Return the mean of the members' losses, which is 0 without a label."""
        if (labels == IGNORE).all():
            return 0 * log_p.sum()
        if isinstance(self.function, nn.Module):
            self.function.to(log_p.device)
        options = {"class_weights": class_weights} if self.takes_class_weights else {}
        batches = zip(log_p.contiguous().chunk(sets), labels.chunk(sets), strict=True)
        return torch.stack([self.function(x, y, **options) for x, y in batches]).mean()

    @property
    def takes_class_weights(self) -> bool:
        """Whether the function has a parameter `class_weights`."""
        return "class_weights" in inspect.signature(self.function).parameters

    def check(self, classes: int, spatial: bool, class_weights: Tensor | None) -> None:
        """Raise `UserError` unless it gives one number with a gradient, on a trial batch.

        That batch has ignored pixels, which real ones may not have until late in a training.
        """
        if class_weights is not None and not self.takes_class_weights:
            raise UserError(
                f"train.class_weights cannot reach the loss {self.name}. Remove them, or give its "
                "function a parameter class_weights."
            )
        shape = (2, 32, 32) if spatial else (2,)
        generator = torch.Generator().manual_seed(0)
        labels = torch.randint(classes, shape, generator=generator)
        if spatial:
            labels[:, :4] = IGNORE
        logits = torch.randn(2, classes, *shape[1:], generator=generator, requires_grad=True)
        options = {"class_weights": class_weights} if self.takes_class_weights else {}
        try:
            value = self.function(logits.log_softmax(1), labels, **options)
            value.backward()
        except Exception as error:
            raise UserError(
                f"train.loss: {self.name} fails on logits {tuple(logits.shape)} and labels {shape} "
                f"({first_line(error)}). It must return one number as a tensor, and leave out the "
                f"label {IGNORE}, as ignore_index={IGNORE} does."
            ) from error
        if logits.grad is None or not (value.isfinite() and logits.grad.isfinite().all()):
            raise UserError(f"train.loss: {self.name} has no finite gradient in its logits.")
