"""Small matrix problems, solved in double precision on the processor, which suits every device."""

import torch


def eigen(symmetric: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Eigenvalues from the largest down, and eigenvectors as columns."""
    values, vectors = torch.linalg.eigh(symmetric.cpu().double())
    return values.flip(0).to(symmetric), vectors.flip(1).to(symmetric)


def duals(vectors: torch.Tensor) -> torch.Tensor:
    """For (k, n) vectors, the (k, n) filters that give their least-squares coefficients."""
    exact = vectors.cpu().double()
    norms = exact.norm(dim=1, keepdim=True).clamp(min=1e-30)
    exact = exact / norms
    gram = exact @ exact.T + 1e-10 * torch.eye(len(exact))
    return (torch.linalg.inv(gram) / norms @ exact).to(vectors)


def orthonormal(vectors: torch.Tensor) -> torch.Tensor:
    """The orthonormal rows that are nearest to the given ones, or fewer where those depend on each other."""
    exact = torch.nn.functional.normalize(vectors.cpu().double(), dim=1)
    power, directions = torch.linalg.eigh(exact @ exact.T)
    useful = power > 1e-9
    basis = (directions[:, useful] / power[useful].sqrt()).T
    return ((directions @ basis if useful.all() else basis) @ exact).to(vectors)
