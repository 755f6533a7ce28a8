"""Routes through W. Each is a function from times [T] to points [T, num_ws, w_dim]."""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import CubicHermiteSpline, make_interp_spline

from dnnlib.errors import UserError
from stylegan.choices import FILM_PATHS

Route = Callable[[np.ndarray], np.ndarray]

_STEPS = 64  # The length of a route from one keyframe to the next is measured in this many steps.


def loop(ws: np.ndarray, path: str, constant_speed: bool, degree: int = 3, wraps: int = 2) -> Route:
    """Return a closed route that takes one unit of time for each point, and repeats after its end."""
    if path not in FILM_PATHS:
        raise UserError(f"There is no path {path!r}. Choose from {', '.join(FILM_PATHS)}.")
    times = np.arange(-wraps * len(ws), (wraps + 1) * len(ws))
    route = _circle(ws) if path == "circle" else make_interp_spline(times, ws[times % len(ws)], degree)
    if constant_speed or path == "circle":
        route = at_constant_speed(route, np.arange(len(ws) + 1), keeps_times=False)
    return lambda at: route(at % len(ws))


def _circle(ws: np.ndarray) -> Route:
    """Return the smallest ellipse through three points. It is nearly a circle, as random points are equidistant.

    The exact circle would lead far from all realistic images if the three points were nearly collinear.
    """
    if len(ws) != 3:
        raise UserError(f"A circle passes through three keyframes, and there are {len(ws)}. Give three for each cell.")

    def route(at: np.ndarray) -> np.ndarray:
        return np.tensordot((1 + 2 * np.cos(2 * np.pi / 3 * (at[:, None] - np.arange(3)))) / 3, ws, 1)

    return route


def timed(times: np.ndarray, ws: np.ndarray, is_loop: bool) -> Route:
    """Return a smooth route that reaches each point at its time, and rests between two equal points.

    The last point of a loop must equal its first. Any other route starts and ends at rest.
    """
    velocities = np.diff(ws.reshape(len(ws), -1), axis=0) / np.diff(times)[:, None]
    before_start, after_end = (velocities[-1:], velocities[:1]) if is_loop else (0 * velocities[:1],) * 2
    arriving, leaving = np.concatenate([before_start, velocities]), np.concatenate([velocities, after_end])
    # To prevent overshoot, the speed at a point is limited to that of the slower of its two segments.
    mean = (arriving + leaving) / 2
    fastest = np.minimum(*(np.linalg.norm(side, axis=1, keepdims=True) for side in (arriving, leaving)))
    tangents = mean * np.minimum(fastest / np.maximum(np.linalg.norm(mean, axis=1, keepdims=True), 1e-12), 1)
    return CubicHermiteSpline(times, ws, tangents.reshape(ws.shape))


def at_constant_speed(route: Route, knots: np.ndarray, keeps_times: bool) -> Route:
    """Reparametrise a route by its length in W. With `keeps_times`, it still reaches each knot at the same time."""
    segments = np.linspace(knots[:-1], knots[1:], _STEPS + 1, axis=1)
    steps = np.stack([np.linalg.norm(np.diff(route(part), axis=0).reshape(_STEPS, -1), axis=1) for part in segments])
    steps += 1e-12  # A route may stand still.
    if keeps_times:
        durations = steps / steps.sum(1, keepdims=True) * np.diff(knots)[:, None]
    else:
        durations = steps / steps.sum() * (knots[-1] - knots[0])
    new, old = knots[0] + np.append(0, durations.cumsum()), np.append(knots[0], segments[:, 1:])
    return lambda at: route(np.interp(at, new, old))
