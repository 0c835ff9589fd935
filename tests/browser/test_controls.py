"""Widgets of real libraries, and what a page may ask its server while it is filled in."""

import json
import os
import subprocess
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from perdure.browser import control, rows

from forms import NAME, PASSPORT, change, form, receipt_of, refused
from support import eventually

pytestmark = pytest.mark.slow
FILES = [
    "tom-select/dist/js/tom-select.complete.min.js",
    "tom-select/dist/css/tom-select.min.css",
    "choices.js/public/assets/scripts/choices.min.js",
    "choices.js/public/assets/styles/choices.min.css",
    "flatpickr/dist/flatpickr.min.js",
    "flatpickr/dist/flatpickr.min.css",
]
OPTIONS = '<option value="">Choose<option value="r">Red<option value="d">Dark red<option value="g">Green'
WIDGETS = f"""
<label for="a">Tom</label><select id="a" name="a">{OPTIONS}</select>
<label for="b">Toms</label><select id="b" name="b" multiple>{OPTIONS}</select>
<label for="c">Remote</label><select id="c" name="c"></select>
<label for="d">Choice</label><select id="d" name="d">{OPTIONS}</select>
<label for="e">Choices</label><select id="e" name="e" multiple>{OPTIONS}</select>
<label for="f">Day</label><input id="f" name="f">
<label for="g">Worded day</label><input id="g" name="g">
<label for="h">Plain</label><select id="h" name="h" multiple>{OPTIONS}</select>
<label><input type="checkbox" name="i" value="r">Red</label>
<label><input type="checkbox" name="i" value="g">Green</label>
<label><input type="checkbox" name="i" value="b" checked>Blue</label>
<script>
  new TomSelect("#a"); new TomSelect("#b"); new Choices("#d"); new Choices("#e");
  new TomSelect("#c", {{load: (q, give) => fetch("/cities?q=" + q).then(a => a.json()).then(give, () => give())}});
  flatpickr("#f"); flatpickr("#g", {{altInput: true}});
</script>"""


REACT = """
import React from "react"; import {createRoot} from "react-dom/client"; import Select from "react-select";
const options = [{value: "r", label: "Red"}, {value: "d", label: "Dark red"}, {value: "g", label: "Green"}];
createRoot(document.getElementById("root")).render(<form method="post">
  <label htmlFor="a">One</label><Select inputId="a" name="a" options={options} required/>
  <label htmlFor="b">Many</label><Select inputId="b" name="b" options={options} isMulti/>
  <label htmlFor="c">Fixed</label><Select inputId="c" name="c" options={options} isSearchable={false}/>
  <button>Send</button>
</form>);"""


@pytest.fixture
def folder():
    if not os.environ.get("WIDGETS"):
        pytest.skip("needs WIDGETS=FOLDER, the node_modules that .ci/services installs")
    return Path(os.environ["WIDGETS"])


def test_rows_go_through_react_select_under_one_approval(visit, site, folder, tmp_path):
    bundle = [folder / ".bin/esbuild", "--bundle", "--minify", "--loader=jsx"]
    script = subprocess.run(bundle, cwd=folder, input=REACT, capture_output=True, text=True, check=True).stdout
    site.pages["/app.js"] = lambda handler: handler.reply(script, Content_Type="text/javascript")
    (tmp_path / "rows.csv").write_text("One,Many,Fixed\nred,Green;Red,green\nGreen,Dark red,red\n")
    change(visit, rows=tmp_path / "rows.csv")
    control.arm(visit.ctx, "1h")

    def send():
        visit.open('<div id="root"></div><script src="/app.js"></script>')
        eventually(lambda: "Send" in visit.call("observe").text)
        for label in ("One", "Many", "Fixed"):
            visit("select", label, fact=label)
        return visit("submit", "Send").action

    assert '= "Many": "Green, Red" (Many)' in send().command
    rows.approve(visit.ctx, receipt_of(visit).batch, "1h")
    assert [visit("submit", "Send").action.status, send().status] == ["verified"] * 2
    assert [body for _, body in site.received] == [b"a=r&b=g&b=r&c=g", b"a=g&b=d&c=r"]


def test_tom_select_choices_and_flatpickr(visit, site, folder):
    head = "<!doctype html>"
    for name in FILES:
        tag = "script" if name.endswith(".js") else "style"
        head += f"<{tag}>{Path(folder, name).read_text()}</{tag}>"
    cities = [{"value": at, "text": name} for at, name in enumerate(["Paris, Texas", "Paris", "Lyon", "Lyon"], 1)]
    site.pages["/cities"] = json.dumps(cities)
    facts = {"one": "red", "two": "Green; Red", "city": "Paris", "twin": "Lyon", "day": "2030-01-31"}
    change(visit, facts=facts, looks=[f"{site.origin}/cities"])
    visit.open(head + form(WIDGETS))
    with refused("missing_fact") as caught:
        visit("select", "Remote", fact="twin")
    assert "several" in str(caught.value)
    visit.call("observe")
    for label, fact in {"Tom": "one", "Toms": "two", "Remote": "city", "Choice": "one", "Choices": "two"}.items():
        visit("select", label, fact=fact)
    for label in ("Plain", "Red"):
        visit("select", label, fact="two")
    for label in ("Day", "Worded day"):
        visit("type", label, fact="day")
    action = visit.submit()
    assert action.status == "verified" and "\n!" not in action.command
    sent = {name: "".join(sorted(values)) for name, values in parse_qs(site.received[0][1].decode()).items()}
    assert sent == dict(zip("abcdefghi", ["r", "gr", "2", "r", "gr", *["2030-01-31"] * 2, "gr", "gr"], strict=True))


def test_a_field_that_suggests_sets_the_id_that_the_form_sends(visit, site):
    field = """<label>Name <input role="combobox" oninput="offer(this)"></label><input type="hidden" name="id"><ul></ul>
    <script>async function offer(field) {
      const [list, answer] = [document.querySelector("ul"), await fetch("/find", {method: "POST", body: field.value})];
      list.innerHTML = await answer.text();
      list.onclick = ({target}) => { field.form.id.value = target.value; list.innerHTML = ""; };
    }</script>"""
    site.answers["/find"] = '<li role="option" value="6">Adá Examples<li role="option" value="7">Adá Example'
    visit.open(form(field))
    with refused("needs_look") as caught:
        visit("select", "Name", fact="name")
    assert f"POST {site.origin}/find" in str(caught.value) and site.received == []
    change(visit, looks=[f"POST {site.origin}/find"])
    visit.call("observe")
    visit("select", "Name", fact="name")
    assert '+ "id": "7" (hidden, set by the page from name)' in visit.submit().command
    assert site.received == [("/find", "Adá Example".encode()), ("/form", b"id=7")]


def test_options_that_a_button_moves_to_a_second_list_are_sent_from_there(visit, site):
    move = "to.append(...from.selectedOptions); to.selectedIndex = -1"
    fields = (
        f'<select id="from" title="On offer" multiple>{OPTIONS}</select><select id="to" name="to" multiple></select>'
    )
    change(visit, facts={"two": "Green;Red"})
    visit.open(form(f'{fields}<button type="button" onclick="{move}">Choose</button>'))
    visit("select", "On offer", fact="two")
    visit("click", "Choose")
    assert '= "to": "Red, Green" (two)' in visit.submit().command
    assert site.received == [("/form", b"to=r&to=g")]


def test_a_look_lets_out_no_form_no_other_address_and_no_sensitive_value(visit, site):
    change(visit, sensitive={"passport": PASSPORT}, looks=[f"{site.origin}/find", f"POST {site.origin}/form"])
    visit.fill(form(NAME + '<label>Passport <input name="p"></label>'))
    visit("type", "Passport", fact="passport")
    tries = ["'/findings'", "'/find/..%2Fsave'", f"'/find?p={PASSPORT}'", "'/form', {method: 'POST'}"]
    for one in (*tries, "'/find', {method: 'POST'}"):
        assert not visit.in_page(f"fetch({one}).then(() => true, () => false)")
    visit.in_page("document.forms[0].submit()")
    assert visit.in_page("fetch('/find/more?q=Ada').then(() => true, () => false)")
    eventually(lambda: site.asked == ["/form", "/find/more?q=Ada"])
    assert site.received == []
