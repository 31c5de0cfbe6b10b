"""The experts and presets that ship with the package."""

from pathlib import Path


def experts() -> dict[str, Path]:
    """Policy files by env id, whose namespace is a folder."""
    return _files("expert_data", "*.safetensors")


def presets() -> dict[str, Path]:
    """Settings files by name."""
    return _files("configs", "*.toml")


def _files(folder: str, pattern: str) -> dict[str, Path]:
    package = Path(__file__).parent
    # A wheel holds the folder inside the package; a checkout holds it beside the package.
    root = package if (package / folder).is_dir() else package.parent
    paths = sorted((root / folder).rglob(pattern))
    return {path.relative_to(root / folder).with_suffix("").as_posix(): path for path in paths}
