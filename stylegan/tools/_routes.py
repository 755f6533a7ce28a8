"""Routes through W. Each is a function from times [T] to points [T, num_ws, w_dim]."""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import CubicHermiteSpline, make_interp_spline

from dnnlib.errors import UserError
from stylegan.choices import FILM_PATHS

Route = Callable[[np.ndarray], np.ndarray]

_STEPS = 64  # In which the length from one keyframe to the next is measured.


def loop(ws: np.ndarray, path: str, constant_speed: bool, degree: int = 3, wraps: int = 2) -> Route:
    """A closed route that takes one unit of time for each point. Times beyond its end go round again."""
    if path not in FILM_PATHS:
        raise UserError(f"There is no path {path!r}. Choose from {', '.join(FILM_PATHS)}.")
    times = np.arange(-wraps * len(ws), (wraps + 1) * len(ws))
    route = _circle(ws) if path == "circle" else make_interp_spline(times, ws[times % len(ws)], degree)
    if constant_speed or path == "circle":
        route = evenly(route, np.arange(len(ws) + 1), keeps_times=False)
    return lambda moments: route(moments % len(ws))


def _circle(ws: np.ndarray) -> Route:
    """The smallest ellipse through three points. Random points are about equally far apart, which makes it a circle.

    The exact circle through three points that are nearly in line would lead far away from all real images.
    """
    if len(ws) != 3:
        raise UserError(f"A circle passes through three keyframes, and there are {len(ws)}. Give three for each cell.")

    def route(moments: np.ndarray) -> np.ndarray:
        return np.tensordot((1 + 2 * np.cos(2 * np.pi / 3 * (moments[:, None] - np.arange(3)))) / 3, ws, 1)

    return route


def timed(times: np.ndarray, ws: np.ndarray, is_loop: bool) -> Route:
    """A smooth route that is at each point at its time, and stands still between two points that are equal.

    A loop's last point must be its first. Any other route starts and ends at rest.
    """
    velocities = np.diff(ws.reshape(len(ws), -1), axis=0) / np.diff(times)[:, None]
    before_start, after_end = (velocities[-1:], velocities[:1]) if is_loop else (0 * velocities[:1],) * 2
    arriving, leaving = np.concatenate([before_start, velocities]), np.concatenate([velocities, after_end])
    # Passing a point no faster than its slower side is travelled keeps the route from overshooting.
    mean = (arriving + leaving) / 2
    fastest = np.minimum(*(np.linalg.norm(side, axis=1, keepdims=True) for side in (arriving, leaving)))
    tangents = mean * np.minimum(fastest / np.maximum(np.linalg.norm(mean, axis=1, keepdims=True), 1e-12), 1)
    return CubicHermiteSpline(times, ws, tangents.reshape(ws.shape))


def evenly(route: Route, knots: np.ndarray, keeps_times: bool) -> Route:
    """The same route at a constant speed in W. With `keeps_times`, each stretch between knots has its own speed."""
    stretches = np.linspace(knots[:-1], knots[1:], _STEPS + 1, axis=1)
    steps = np.stack([np.linalg.norm(np.diff(route(part), axis=0).reshape(_STEPS, -1), axis=1) for part in stretches])
    steps += 1e-12  # A route may stand still.
    if keeps_times:
        durations = steps / steps.sum(1, keepdims=True) * np.diff(knots)[:, None]
    else:
        durations = steps / steps.sum() * (knots[-1] - knots[0])
    new, old = knots[0] + np.append(0, durations.cumsum()), np.append(knots[0], stretches[:, 1:])
    return lambda moments: route(np.interp(moments, new, old))
