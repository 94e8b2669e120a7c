"""What a lens does to light: fields, images and critical curves."""

from dataclasses import dataclass

import numpy as np

from lensfold.runtime.arrays import Floats, Integers


@dataclass(frozen=True)
class Field:
    """The lens's effect at some points, for one source redshift. Angles are in arcsec, with +x west.

    Only several planes give a `rotation`, and they have no `potential`. `time` is the arrival time in days of the
    ray that is seen at each point, up to a constant that all images of one source share.
    """

    alpha_x: Floats
    alpha_y: Floats
    psi_xx: Floats
    psi_yy: Floats
    psi_xy: Floats
    rotation: Floats
    potential: Floats | None = None
    time: Floats | None = None

    @property
    def kappa(self) -> Floats:
        """The convergence."""
        return (self.psi_xx + self.psi_yy) / 2

    @property
    def gamma1(self) -> Floats:
        """The shear along x."""
        return (self.psi_xx - self.psi_yy) / 2

    @property
    def gamma2(self) -> Floats:
        """The shear along the diagonal x = y."""
        return self.psi_xy

    @property
    def determinant(self) -> Floats:
        """The inverse magnification, which is zero on critical curves."""
        return (1 - self.psi_xx) * (1 - self.psi_yy) - self.psi_xy**2 + self.rotation**2

    @property
    def jacobians(self) -> Floats:
        """The derivatives of the source's position by the image's, as matrices on the last two axes."""
        rows = [[1 - self.psi_xx, self.rotation - self.psi_xy], [-self.rotation - self.psi_xy, 1 - self.psi_yy]]
        return np.moveaxis(np.array(rows), (0, 1), (-2, -1))

    @property
    def magnification(self) -> Floats:
        """Negative where the parity is reversed."""
        with np.errstate(divide="ignore"):
            return 1 / self.determinant


@dataclass(frozen=True)
class Images:
    """The images of one source, in order of arrival. Delays are in days after the first."""

    x: Floats
    y: Floats
    magnification: Floats
    delay: Floats

    @property
    def parity(self) -> Integers:
        """+1, or -1 for a mirrored image."""
        return np.sign(self.magnification).astype(np.int64)

    def __len__(self) -> int:
        return len(self.x)


@dataclass(frozen=True)
class CriticalCurve:
    """A critical curve and its caustic, each as rows of x and y."""

    curve: Floats
    caustic: Floats
