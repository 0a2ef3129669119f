"""Matrix problems. The small ones are solved on the processor: most need double precision, which not every GPU has."""

import math

import torch
from torch.nn.grad import conv2d_weight


def project(filters: torch.Tensor, frames: torch.Tensor) -> torch.Tensor:
    """(k, t): the product of (k, pixels) filters with each of (t, y, x) frames."""
    if not _worth_convolving(filters, frames):
        return filters @ frames.flatten(1).T
    # Torch's convolutions use the widest instructions on every maker's processor, and its matrix products do
    # not. The dilation changes nothing but the choice of library.
    pixels = frames.view(1, len(frames), 1, -1).permute(0, 3, 1, 2)
    return torch.nn.functional.conv2d(pixels, filters[:, :, None, None], dilation=2)[0, :, :, 0].contiguous()


def combine(courses: torch.Tensor, frames: torch.Tensor) -> torch.Tensor:
    """(k, y, x): the sums of (t, y, x) frames that (k, t) courses weigh."""
    if not _worth_convolving(courses, frames):
        return torch.tensordot(courses, frames, 1)
    # This is the gradient of `project`, and is faster than a matrix product for the same reason.
    pixels, weights = (rows.view(1, len(rows), 1, -1).permute(0, 3, 1, 2) for rows in (frames, courses.T.contiguous()))
    images = conv2d_weight(pixels, (len(courses), frames[0].numel(), 1, 1), weights, dilation=2)
    return images.view(-1, *frames.shape[1:])


def _worth_convolving(rows: torch.Tensor, frames: torch.Tensor) -> bool:
    return frames.device.type == "cpu" and len(rows) > 0 and frames.numel() > 100_000


def eigen(symmetric: torch.Tensor, above: float) -> torch.Tensor:
    """The eigenvectors, as columns, whose eigenvalues exceed `above`, from the largest down."""
    matrix = symmetric.cpu()
    # Usually there are none, which a Cholesky factorisation shows far sooner.
    if not torch.linalg.cholesky_ex(above * torch.eye(len(matrix)) - matrix).info:
        return symmetric[:, :0]
    values, vectors = torch.linalg.eigh(matrix)
    return vectors[:, values > above].flip(1).to(symmetric)


def principal_axes(vectors: torch.Tensor) -> torch.Tensor:
    """The orthogonal (k, k) matrix whose product with (k, n) vectors has orthogonal rows."""
    exact = vectors.cpu().double()
    return torch.linalg.eigh(exact @ exact.T)[1].T.to(vectors)


def duals(vectors: torch.Tensor, most_confusion: float = math.inf) -> tuple[list[int], torch.Tensor]:
    """Which of (k, n) vectors are kept, and the filters that give their least-squares coefficients.

    Vectors are dropped until the others multiply the noise of none by more than `most_confusion`.
    """
    exact = vectors.cpu().double()
    norms = exact.norm(dim=1, keepdim=True).clamp(min=1e-30)
    gram = exact @ exact.T / (norms * norms.T) + 1e-10 * torch.eye(len(exact))
    kept = list(range(len(exact)))
    while True:
        inverse = torch.linalg.inv(gram[kept][:, kept])
        if not kept or inverse.diagonal().max() <= most_confusion**2:
            return kept, (inverse / (norms[kept] * norms[kept].T) @ exact[kept]).to(vectors)
        del kept[int(inverse.diagonal().argmax())]


def orthonormal(vectors: torch.Tensor) -> torch.Tensor:
    """The orthonormal rows that are nearest to the given ones, or fewer where those depend on each other."""
    exact = torch.nn.functional.normalize(vectors.cpu().double(), dim=1)
    power, directions = torch.linalg.eigh(exact @ exact.T)
    useful = power > 1e-9
    basis = (directions[:, useful] / power[useful].sqrt()).T
    return ((directions @ basis if useful.all() else basis) @ exact).to(vectors)
