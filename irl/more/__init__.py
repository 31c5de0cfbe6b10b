"""The further learners. The rest of the package reaches them only by name, and imports none of them."""
