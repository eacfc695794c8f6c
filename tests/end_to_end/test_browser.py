"""Opens TensorBoard in Chromium, which must be on PATH: `pytest -m browser`."""

import shutil

import pytest

from cifar10.training.launch import TENSORBOARD_QUERY
from scripts.kill_test import tensorboard

pytestmark = pytest.mark.browser

CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def test_tensorboard_opens_on_loss_and_accuracy(finished_run):
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("requires chromium on PATH")
    with tensorboard(finished_run, fast=True) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1500, "height": 900})
        expect.set_options(timeout=60_000)
        page.goto(f"{url}/{TENSORBOARD_QUERY}")
        cards = page.locator("metrics-pinned-view scalar-card")
        expect(cards.locator(".tag")).to_have_text(["loss", "accuracy"])
        for card in cards.all():
            expect(card).to_be_in_viewport()
            for split in ("train", "test"):
                expect(card).to_contain_text(split)
        runs = page.locator("runs-table tb-data-table-content-row")
        expect(runs).to_have_text(["summary", "test", "train"])

        page.goto(f"{url}/#hparams")
        dashboard = page.locator("tf-hparams-dashboard")
        expect(dashboard).to_contain_text("result/test_accuracy")
        expect(dashboard).not_to_contain_text("batch_accuracy")
