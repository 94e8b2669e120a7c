"""Potential, deflection and Hessian of one mass component."""
