"""The experts and presets that ship with the package."""

from pathlib import Path


def experts() -> dict[str, Path]:
    """Policy files by env id."""
    return _files("expert_data", "*.safetensors")


def presets() -> dict[str, Path]:
    """Settings files by name."""
    return _files("configs", "*.toml")


def _files(folder: str, pattern: str) -> dict[str, Path]:
    package = Path(__file__).parent
    # A wheel holds the folder inside the package; a checkout holds it beside the package.
    root = package if (package / folder).is_dir() else package.parent
    return {path.stem: path for path in sorted((root / folder).glob(pattern))}
