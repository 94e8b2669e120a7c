"""Write this example's catalogues: a simulated cluster of one halo, an external shear and 60 member galaxies."""

from pathlib import Path

import numpy as np
from astropy.table import Table

import lensfold

HERE = Path(__file__).parent
generator = np.random.default_rng(1)

radius, direction = generator.gamma(2.0, 16.0, 60), generator.uniform(0, 2 * np.pi, 60)
members = Table(
    {
        "x": radius * np.cos(direction),
        "y": radius * np.sin(direction),
        "luminosity": 10 ** generator.normal(-0.7, 0.4, 60),
        "q": generator.uniform(0.5, 1, 60),
        "angle": generator.uniform(-90, 90, 60),
    }
)
members.round(3)
members.write(HERE / "members.csv", overwrite=True)

lens = lensfold.load(HERE / "truth.toml").lens
truth = lensfold.draw_sources(lens, 14, generator, sigma=0.3, redshifts=(1.2, 6.0), images=(3, 5), faintest=1.0)
catalogue = lensfold.add_noise(truth, generator)
rows = []
for image, k in zip(catalogue.images, catalogue.source_index, strict=True):
    rows.append((image.name, round(image.x, 3), round(image.y, 3), round(catalogue.sources[k].z, 3)))
Table(rows=rows, names=("id", "x", "y", "z")).write(HERE / "images.csv", overwrite=True)
