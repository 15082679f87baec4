"""What the tests in a browser share."""

import re

from playwright.sync_api import expect

PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
# For each piece of text, the contrast between its colour and the nearest background behind it.
LOWEST_CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour.startsWith("rgba") ? behind(element.parentElement) : colour;
  };
  return Math.min(...[...document.body.querySelectorAll("*")]
    .filter((element) => [...element.childNodes].some((node) => node.nodeValue?.trim()))
    .map((element) => {
      const style = getComputedStyle(element);
      const ratio = light(element.tagName === "text" ? style.fill : style.color) / light(behind(element));
      return Math.max(ratio, 1 / ratio);
    }));
}"""


def fill_in(page, button, **fields):
    """Opens a button's form and fills it in. A field is named by its label, with `_` for a space."""
    page.get_by_role("main").get_by_role("button", name=button).click()
    form = page.get_by_role("dialog")
    for name, value in fields.items():
        field = form.get_by_label(name.replace("_", " "), exact=True)
        if field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(label=value)
        else:
            field.fill(str(value))
    return form


def submit(form):
    form.locator("[name=send]").click()


def act(page, button, **fields):
    """Sends a button's form, and returns what the page then says."""
    form = fill_in(page, button, **fields)
    submit(form)
    outcome = page.locator("#outcome")
    expect(outcome.or_(form.get_by_role("alert")).filter(has_text=re.compile("."))).to_be_visible()
    return outcome.text_content() or form.get_by_role("alert").text_content()


def refreshed(page):
    """Waits until the page has been refreshed once more."""
    updated = page.locator("#updated").text_content()
    expect(page.locator("#updated")).not_to_have_text(updated)
