"""Time for one member galaxy at one point, by glafic and by lensfold, on one core.

GLAFIC=/path/to/glafic python benchmarks/member_kernel.py

glafic's time is that of `writelens` on a grid, less that of the same run with one galaxy.
"""

import tempfile
from pathlib import Path

import numpy as np
from common import DATA, run_glafic, timed, use_one_core

import lensfold

SIDE = 200
SCRIPT = f"""xmin -50\nxmax 50\nymin -50\nymax 50\npix_ext {100 / SIDE}
startup 1 0 0\nlens gals 0.39 220 0 0 0 0 20 0.5\nend_startup\nstart_command\nwritelens 2\nquit\n"""

if __name__ == "__main__":
    use_one_core()
    galaxies = (DATA / "smacs0723-glafic" / "galfile.dat").read_text().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder, seconds = Path(temporary), []
        for kept in (galaxies[:1], galaxies):
            (folder / "galfile.dat").write_text("".join(kept))
            seconds.append(sorted(run_glafic(folder, SCRIPT)[0] for _ in range(3))[1])
        lens = lensfold.load(folder / "run.input").lens
    theirs = (seconds[1] - seconds[0]) / (len(galaxies) - 1) / SIDE**2
    x, y = np.meshgrid(*[np.linspace(-50, 50, SIDE)] * 2)
    print(f"glafic: {theirs * 1e9:.0f} ns")
    for label, potential in (("deflection and Hessian", False), ("with the potential", True)):
        ours = timed(lambda asked=potential: lens.field(x, y, 2.0, asked), repeats=15)[0] / len(galaxies) / SIDE**2
        print(f"lensfold, {label}: {ours * 1e9:.1f} ns, {theirs / ours:.0f}x")
