"""The window: a picture of the env, above a few lines of text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pygame

from irl.errors import InputError

WIDTH, HEIGHT = 720, 540  # of the picture's area
LINE_HEIGHT, LINES, MARGIN = 24, 3, 8
NUMBERS_ACROSS = 4
PAPER, INK, ALERT = "gray10", "gray90", "orange"
BLIND_DRIVERS = ("offscreen", "dummy")  # which SDL falls back on in silence


class Window:
    def __init__(self, fps: float) -> None:
        self.screen = pygame.display.set_mode((WIDTH, HEIGHT + LINES * LINE_HEIGHT + 2 * MARGIN))
        self.font, self.clock, self.fps = pygame.font.Font(None, LINE_HEIGHT), pygame.time.Clock(), fps
        self.area = self.picture = pygame.Rect(0, 0, WIDTH, HEIGHT)

    def show(self, view: np.ndarray | Sequence[str], lines: Sequence[str], alert: bool) -> None:
        """An RGB picture, or else entries of text. It returns when the next frame is due."""
        self.screen.fill(PAPER)
        if isinstance(view, np.ndarray):
            surface = pygame.surfarray.make_surface(view.swapaxes(0, 1))
            self.picture = surface.get_rect().fit(self.area)
            self.screen.blit(pygame.transform.scale(surface, self.picture.size), self.picture)
        else:
            for index, entry in enumerate(view[: NUMBERS_ACROSS * (HEIGHT // LINE_HEIGHT)]):
                row, column = divmod(index, NUMBERS_ACROSS)
                self._write(entry, column * WIDTH // NUMBERS_ACROSS, row * LINE_HEIGHT, INK)
        for row, line in enumerate(lines):
            self._write(line, 0, HEIGHT + row * LINE_HEIGHT, ALERT if alert and not row else INK)
        pygame.display.flip()
        self.clock.tick(self.fps)

    def _write(self, text: str, left: int, top: int, colour: str) -> None:
        self.screen.blit(self.font.render(text, True, colour), (left + MARGIN, top + MARGIN))


@contextmanager
def open_window(title: str, fps: float) -> Iterator[Window]:
    no_window = "--teleop needs a window, and none can be opened ({}). Run it on a desktop, or set DISPLAY."
    try:
        pygame.display.init()
    except pygame.error as error:
        raise InputError(no_window.format(error)) from error
    try:
        if (driver := pygame.display.get_driver()) in BLIND_DRIVERS:
            raise InputError(no_window.format(f"the video driver is {driver!r}"))
        pygame.font.init()
        pygame.display.set_caption(title)
        yield Window(fps)
    finally:
        pygame.quit()
