"""The cost of a joint fit of MACS0416, beside that of its images alone and of its shapes alone. One core.

python benchmarks/joint_fit.py

The shapes are raw, so no mass is to be read from these fits. Alone they cannot constrain the model, which therefore
keeps the published priors throughout. Galaxies where its convergence is over 0.3 are left out.
"""

from common import DATA, timed, use_one_core

import lensfold
from lensfold.api.warm_up import warm_up_strong_lensing


def main():
    use_one_core()
    warm_up_strong_lensing()
    model = lensfold.load(DATA / "macs0416" / "bestopt.par")
    shapes = lensfold.load_shear(
        DATA / "macs0416" / "shapes_raw.fits",
        columns={"ra": "X_WORLD", "dec": "Y_WORLD"},
        cuts=["xx > -99"],
        shape="distortion",
        x_axis="west",
        z_source=1.0,
    )
    shapes = model.with_shear(shapes).shear
    shapes = shapes.without(model.lens.field(*shapes.positions, 1.0).kappa > 0.3, "in a core")
    joint, seconds = model.with_shear(shapes), []
    for name, one in {"images": model, "shapes": joint.with_catalogue(None), "both": joint}.items():
        taken, result = timed(lambda one=one: lensfold.fit(one, workers=1))
        seconds.append(taken)
        print(f"{name:8}{taken:7.1f} s, chi2 {result.chi2:.1f} / {result.dof}", result.shares, flush=True)
    print(f"With {len(shapes)} shapes, the joint fit costs {seconds[2] / sum(seconds[:2]):.2f} times the other two")


if __name__ == "__main__":
    main()
