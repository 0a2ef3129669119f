"""PMD's two constrained problems: the smoothest image, and the smoothest trace, within a distance of a noisy one.

Both are solved in penalised form, ½‖y − x‖² + weight × penalty(x), with the weight adjusted until the distance
is met. Each takes the state that its last call left, since consecutive problems differ little.
"""

import numpy as np
from numba import njit

compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
MOST_WEIGHTS = 100


class TotalVariation:
    """Finds the image of least anisotropic total variation within a squared distance of a given one."""

    def __init__(self, shape: tuple[int, int], tolerance: float = 0.05, gap: float = 0.01) -> None:
        self._tolerance, self._gap, self._weight = tolerance, gap, 0.0025
        # One flow per edge, downwards and rightwards, in units of the weight; a border of zeros stands before them.
        self._flows = np.zeros((2, shape[0] + 1, shape[1] + 1))

    def __call__(self, noisy: np.ndarray, distance: float) -> np.ndarray:
        noisy = noisy.astype(np.float64)
        if distance <= 0:
            return noisy
        if noisy.var() * noisy.size <= distance:
            return np.full_like(noisy, noisy.mean())
        for _ in range(MOST_WEIGHTS):
            image = _smooth_image(noisy, self._weight, self._flows, self._gap)
            reached = np.sum((noisy - image) ** 2)
            if abs(reached - distance) <= self._tolerance * distance:
                break
            self._weight *= np.sqrt(distance / max(reached, distance / 100))
        return image


@compiled
def _apply_flows(noisy: np.ndarray, weight: float, flows: np.ndarray, image: np.ndarray) -> None:
    for y in range(noisy.shape[0]):
        for x in range(noisy.shape[1]):
            balance = flows[0, y + 1, x + 1] - flows[0, y, x + 1] + flows[1, y + 1, x + 1] - flows[1, y + 1, x]
            image[y, x] = noisy[y, x] + weight * balance


@compiled
def _smooth_image(noisy: np.ndarray, weight: float, flows: np.ndarray, gap: float) -> np.ndarray:
    """Accelerated projected gradients on the dual, until the duality gap is `gap` times the squared distance."""
    height, width = noisy.shape
    image, ahead, step = np.empty_like(noisy), flows.copy(), 1 / (8 * weight)
    for iteration in range(20_000):
        checking = iteration % 5 == 4
        _apply_flows(noisy, weight, flows if checking else ahead, image)
        momentum, slack = iteration / (iteration + 4), 0.0
        for axis in range(2):
            for y in range(height - 1 + axis):
                here, there = image[y], image[y + 1 - axis, axis:]
                flow, lead = flows[axis, y + 1, 1:], ahead[axis, y + 1, 1:]
                if checking:
                    for x in range(width - axis):
                        slack += abs(there[x] - here[x]) - flow[x] * (there[x] - here[x])
                else:
                    for x in range(width - axis):
                        moved = min(1.0, max(-1.0, lead[x] + step * (there[x] - here[x])))
                        lead[x] = moved + momentum * (moved - flow[x])
                        flow[x] = moved
        if checking:
            distance = 0.0
            for y in range(height):
                for x in range(width):
                    distance += (noisy[y, x] - image[y, x]) ** 2
            if weight * slack <= gap * distance:
                break
    return image


class TrendFilter:
    """Finds the trace of least summed |second difference| within a squared distance of a given one."""

    def __init__(self, frames: int, tolerance: float = 0.02, slack: float = 0.02) -> None:
        self._tolerance, self._slack, self._weight = tolerance, slack, 0.0
        self._bends = np.zeros(frames, np.int8)

    def __call__(self, noisy: np.ndarray, distance: float) -> np.ndarray:
        noisy = noisy.astype(np.float64)
        if distance <= 0 or len(noisy) < 3:
            return noisy
        self._weight = self._weight or 4 * np.sqrt(distance / len(noisy))
        low, high = 0.0, np.inf
        for _ in range(MOST_WEIGHTS):
            trace, reached, growth = _smooth_trace(noisy, self._weight, self._bends, self._slack)
            if abs(reached - distance) <= self._tolerance * distance or (reached < distance and growth == 0):
                break
            low, high = (self._weight, high) if reached < distance else (low, self._weight)
            # While the bends stay where they are, the squared distance grows by `growth` × weight².
            guess = np.sqrt(max(0.0, self._weight**2 + (distance - reached) / max(growth, 1e-300)))
            guess = min(max(guess, self._weight / 4), self._weight * 8)
            self._weight = guess if low < guess < high else np.sqrt(low * high)
        return trace


@compiled
def _smooth_trace(noisy: np.ndarray, weight: float, bends: np.ndarray, slack: float) -> tuple[np.ndarray, float, float]:
    """A primal-dual active-set method. `bends` holds the sign of the second difference at each frame.

    With the bends fixed the trace is piecewise linear, and its corners solve a tridiagonal system. A corner that
    bends the wrong way is then dropped, and each piece gains one where the dual is furthest out of bounds.
    Returns the trace, its squared distance, and the part of that which the penalty causes, over weight².
    """
    frames = len(noisy)
    trace, corners = np.empty(frames), np.empty(frames, np.int64)
    diagonal, beside, data, push = np.empty(frames), np.empty(frames), np.empty(frames), np.empty(frames)
    count, distance, growth, chance = 0, 0.0, 0.0, 1
    for iteration in range(2000):
        count = 0
        for t in range(frames):
            corners[count] = t
            count += bends[t] != 0 or t == 0 or t == frames - 1
        diagonal[0], data[0], push[0] = 0.0, 0.0, 0.0
        for k in range(count - 1):
            start, n = corners[k], corners[k + 1] - corners[k]
            piece, total, moment = noisy[start : start + n], 0.0, 0.0
            for j in range(n):
                total += piece[j]
                moment += j * piece[j]
            rising, turn = (n - 1) * (2 * n - 1) / (6 * n), (bends[start + n] - bends[start]) / n
            diagonal[k], diagonal[k + 1], beside[k] = diagonal[k] + rising + 1, rising, (n - 1) / 2 - rising
            data[k], data[k + 1] = data[k] + total - moment / n, moment / n
            push[k], push[k + 1] = push[k] + turn, -turn
        diagonal[count - 1] += 1
        data[count - 1] += noisy[frames - 1]
        for k in range(1, count):
            factor = beside[k - 1] / diagonal[k - 1]
            diagonal[k] -= factor * beside[k - 1]
            data[k] -= factor * data[k - 1]
            push[k] -= factor * push[k - 1]
        growth = 0.0
        for k in range(count - 1, -1, -1):
            growth += push[k] ** 2 / diagonal[k]
            later = beside[k] * data[k + 1] if k < count - 1 else 0.0
            data[k] = (data[k] - weight * push[k] - later) / diagonal[k]

        trace[frames - 1] = data[count - 1]
        distance, wrong, slope, first_sum = (noisy[frames - 1] - data[count - 1]) ** 2, 0, 0.0, 0.0
        for k in range(count - 1):
            start, n = corners[k], corners[k + 1] - corners[k]
            before, slope = slope, (data[k + 1] - data[k]) / n
            # The dual is the residual summed twice, and equals the weight times the sign at a corner.
            dual, worst, place, sign = weight * bends[start], weight * (1 + slack), 0, 0
            for j in range(n):
                if j > 0 and abs(dual) > worst:
                    worst, place, sign = abs(dual), start + j, 1 if dual > 0 else -1
                trace[start + j] = data[k] + slope * j
                residual = noisy[start + j] - trace[start + j]
                distance += residual * residual
                first_sum += residual
                dual += first_sum
            dropping = bends[start] * (slope - before) < 0
            wrong += dropping + (place > 0)
            # Making every change at once can cycle. Leaving some out by chance cannot, for long.
            chance = (chance * 1103515245 + 12345) & 0x7FFFFFFF
            if dropping and (iteration < 12 or (chance >> 16) & 3):
                bends[start] = 0
            if place > 0 and (iteration < 12 or (chance >> 20) & 1):
                bends[place] = sign
        if wrong == 0:
            break
    return trace, distance, growth
