"""Human evaluation: blind rating sheets, and the papers' tables from the completed sheets."""
