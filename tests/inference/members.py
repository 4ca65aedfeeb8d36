import torch


def member_probabilities(ensemble, images):
    """`(members, batch, classes, ...)` for `(batch, bands, height, width)`, as `run` gives them."""
    outputs = ensemble.run(images.permute(0, 2, 3, 1).numpy(), members=True)
    return torch.from_numpy(outputs["members"]).transpose(0, 1)
