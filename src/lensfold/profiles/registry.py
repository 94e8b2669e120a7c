"""Every profile, by the name that models use."""

from lensfold.profiles.dpie import DPIE, PSEUDO_JAFFE
from lensfold.profiles.isothermal import ISOTHERMAL
from lensfold.profiles.members import MEMBERS
from lensfold.profiles.multipole import MULTIPOLE
from lensfold.profiles.nfw import NFW
from lensfold.profiles.nfw_potential import NFW_POTENTIAL
from lensfold.profiles.point_mass import POINT_MASS
from lensfold.profiles.shear import SHEAR

PROFILES = {
    profile.name: profile
    for profile in (NFW, NFW_POTENTIAL, DPIE, PSEUDO_JAFFE, ISOTHERMAL, POINT_MASS, SHEAR, MULTIPOLE, MEMBERS)
}
