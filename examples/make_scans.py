"""Write practice data for the guide to synthetic datasets: 12-bit images of a simulated chest, and a table of labels.

    python examples/make_scans.py

The images are made of ellipses and noise, and show no real person. Half of them have a nodule in one lung.
"""

import csv
from pathlib import Path

import numpy as np
import PIL.Image
from numpy.typing import NDArray

COUNT, SIDE, FIELD_OF_VIEW_CM = 600, 64, 44
AIR, LUNG, FAT, TISSUE, NODULE, BONE = 100, 500, 1500, 2000, 3000, 3800
Y, X = (np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2) * FIELD_OF_VIEW_CM / SIDE


def simulate_scan(width_cm: int, has_nodule: bool, random: np.random.Generator) -> NDArray[np.uint16]:
    values = np.full((SIDE, SIDE), float(AIR))
    shift_x, shift_y = random.uniform(-1, 1, 2)

    def ellipse(x: float, y: float, radius_x: float, radius_y: float, value: int) -> None:
        """Paint an ellipse with a soft edge. Lengths are in centimetres."""
        distance = np.hypot((X - x - shift_x) / radius_x, (Y - y - shift_y) / radius_y)
        values[:] += (value - values) * np.clip(0.5 + 1.5 * (1 - distance) * min(radius_x, radius_y), 0, 1)

    a, b = width_cm / 2, random.uniform(11, 15)
    ellipse(0, 0, a, b, FAT)
    ellipse(0, 0, a - 1.5, b - 1.5, TISSUE)
    for side in (-1, 1):
        ellipse(side * 0.44 * a, 0, random.uniform(0.28, 0.35) * a, random.uniform(0.55, 0.7) * b, LUNG)
    ellipse(random.uniform(0, 2), -0.25 * b, random.uniform(3, 4.5), random.uniform(3, 4), TISSUE)  # The heart.
    ellipse(0, 0.62 * b, 2, 2, BONE)
    if has_nodule:
        radius = random.uniform(1.8, 2.4)
        ellipse(random.choice([-1, 1]) * 0.48 * a, random.uniform(-0.3, 0.3) * b, radius, radius, NODULE)
    return np.clip(values + random.normal(0, 25, values.shape), 0, 4095).astype(np.uint16)


def main() -> None:
    random = np.random.default_rng(0)
    Path("scans").mkdir(exist_ok=True)
    with Path("patients.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", "finding", "width_cm"])
        for index in range(COUNT):
            name, width_cm, has_nodule = f"{index:03d}.png", int(random.integers(28, 41)), index % 2 == 1
            PIL.Image.fromarray(simulate_scan(width_cm, has_nodule, random)).save(Path("scans", name))
            table.writerow([name, "nodule" if has_nodule else "clear", width_cm])
    print(f"Wrote {COUNT} scans to scans/, and their labels to patients.csv.")


if __name__ == "__main__":
    main()
