// What perdure reads from a page. Evaluated once for each document; the page's own scripts have no name for the result.
async () => {
  // A page that has only half arrived may lack its errors, and the driver can still report the last page's state.
  if (document.readyState === "loading") await new Promise((done) => document.addEventListener("readystatechange", done));
  const CONTROLS = "a[href], button, input, select, textarea, summary, [role=button], [role=link], [role=tab], " +
    "[role=combobox]";
  const FIELDS = "input, select, textarea, [role=combobox]";
  const POPS_UP = "[role=combobox], [role=listbox], [aria-haspopup=listbox], [aria-haspopup=true]";
  const FAULTS = "[class*=error i], [class*=invalid i], [class*=danger i]";
  const ERRORS = `${FAULTS}, [role=alert]:not([class*=success i], [class*=info i])`;
  const CAPTCHA = ["iframe[src*=captcha i]", "iframe[src*=turnstile i]", "[class*=captcha i]", "[id*=captcha i]",
    "[name*=captcha i]", ".cf-turnstile"].join();
  const CODE = /\b(one[- ]time|verification|authenticator|authentication|2fa|two[- ]factor) (pass)?code\b|\b(t?otp|mfa)\b/i;
  const elements = [];
  const numbers = new Map();
  let shownAnyway = new Set();
  const number = (element) => numbers.get(element) ?? numbers.set(element, elements.push(element)).get(element);
  const squeezed = (text) => (text ?? "").replace(/[\s\u200b]+/g, " ").trim();
  // A field named `action` or `elements` hides the form's own property of that name.
  const own = (form, name) => Reflect.get(HTMLFormElement.prototype, name, form);

  function isVisible(element) {
    const box = element.getBoundingClientRect();
    const isShown = element.checkVisibility({ opacityProperty: true, visibilityProperty: true });
    return isShown && box.width > 1 && box.height > 1 && box.right + scrollX > 0 && box.bottom + scrollY > 0;
  }

  const isChoice = (element) => element.type === "radio" || element.type === "checkbox";
  const isPicker = (element) => Boolean(element?.matches("input[class*=picker i], input[class*=pickr i], input[aria-haspopup]"));

  // What a widget library shows in the place of a list that it has hidden. It puts that beside the list, or round it.
  function widgetOf(element) {
    if (element.tagName !== "SELECT" || isVisible(element)) return null;
    const isWidget = (one) => one && isVisible(one) && (one.matches(POPS_UP) || one.querySelector(POPS_UP));
    const isOwn = (one) => [...one.querySelectorAll("select")].every((list) => list === element);
    const [next, previous] = [element.nextElementSibling, element.previousElementSibling];
    const beside = [element.parentElement.closest(POPS_UP), next, previous?.matches(POPS_UP) && previous];
    return beside.find((one) => isWidget(one) && isOwn(one)) ?? null;
  }

  // A date picker may show a field of its own, after the hidden one that it sends.
  const sentFor = (element) =>
    !element.name && element.previousElementSibling?.type === "hidden" && isPicker(element.previousElementSibling)
      ? element.previousElementSibling : element;
  const shownFor = (element) =>
    element.nextElementSibling && sentFor(element.nextElementSibling) === element ? element.nextElementSibling : widgetOf(element);

  // React's widgets have no list behind them. They empty their field, and show what was chosen before it, in one box.
  function besideField(element) {
    if (!element.matches("input[role=combobox]") || element.value || !element.checkVisibility()) return [];
    const isBox = (one) => one && !one.matches("form, body, label") && one.querySelectorAll("input, select, textarea, label").length === 1;
    const box = [element.parentElement.parentElement, element.parentElement].find(isBox);
    const isBefore = ([, parent]) => element.compareDocumentPosition(parent) === Node.DOCUMENT_POSITION_PRECEDING;
    return box ? [...texts(box, "[role=option], [aria-live], legend")].filter(isBefore) : [];
  }

  function chosenIn(element) {
    const about = `${element.getAttribute("aria-labelledby")} ${element.getAttribute("aria-describedby")}`.split(" ");
    const isChosen = ([, parent]) => !about.includes(parent.id) && !parent.matches("[class*=placeholder i]");
    return besideField(element).filter(isChosen).map(([text]) => squeezed(text));
  }

  // A styled checkbox is often hidden behind its label, and a widget's field behind what was chosen.
  const isOffered = (element) =>
    isVisible(shownFor(element) ?? element) || besideField(element).length > 0 || (isChoice(element) && [...element.labels].some(isVisible));

  function* texts(root, skipped) {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      const { data, parentElement } = walker.currentNode;
      if (data.trim() && !parentElement.closest(skipped) && isVisible(parentElement)) yield [data, parentElement];
    }
  }

  function label(element) {
    const shown = shownFor(element);
    const parts = shown ? [element, shown, ...shown.querySelectorAll("input")] : [element];
    const pointing = shown && element.id ? document.querySelectorAll(`label[for="${CSS.escape(element.id)}"]`) : [];
    const labels = [...new Set([...pointing, ...parts.flatMap((one) => [...(one.labels ?? [])])])]
      .flatMap((one) => [...texts(one, "select, textarea")].map(([text]) => text));
    const pointed = kindOfTag(element) === "combobox" && !shown && element.getAttribute("aria-labelledby");
    const named = pointed ? document.getElementById(pointed.split(" ")[0])?.innerText : "";
    const inner = element.matches("input, select, textarea") ? "" : element.innerText;
    const caption = ["submit", "button", "reset"].includes(element.type) ? element.value : element.type === "image" ? element.alt : "";
    const pictured = (element.labels?.[0] ?? element).querySelector("img[alt]")?.alt;
    const names = [element.ariaLabel, labels.join(" "), named, inner, caption, element.placeholder, element.title, pictured, element.name];
    return squeezed(names.find(squeezed));
  }

  const radios = (element) =>
    element.name
      ? [...document.getElementsByName(element.name)].filter((one) => one.type === "radio" && one.form === element.form)
      : [element];

  const isCode = (element) => element.autocomplete === "one-time-code" || (!isChoice(element) && CODE.test(label(element)));

  // A form that sets a password asks for it twice, or says that it is new. Some logins say so too, to stop autofill.
  function setsPassword(element) {
    if (element.type !== "password" || !element.form) return false;
    const fields = [...own(element.form, "elements")].filter((one) => one.matches("input") && isVisible(one));
    const passwords = fields.filter((one) => one.type === "password");
    if (passwords.some((one) => one.autocomplete.includes("current-password"))) return false;
    const others = fields.filter((one) => ["text", "email", "tel"].includes(one.type));
    return passwords.length === 2 || (others.length > 1 && passwords.every((one) => one.autocomplete.includes("new-password")));
  }

  function kindOfTag(element) {
    if (widgetOf(element) || element.matches("[role=combobox]:not(input, textarea, select)")) return "combobox";
    return { SELECT: "select", TEXTAREA: "text", A: "link" }[element.tagName] ?? "button";
  }

  function kind(element) {
    if (element.matches("input, button:not([role=combobox])")) {
      if (shownFor(element)) return "text";
      if (["submit", "image"].includes(element.type)) return element.form ? "submit" : "button";
      if (["button", "reset"].includes(element.type)) return "button";
      if (element.type !== "hidden" && isCode(element)) return "password";
      if (setsPassword(element)) return "text";
      return ["radio", "checkbox", "file", "password", "hidden"].includes(element.type) ? element.type : "text";
    }
    return kindOfTag(element);
  }

  // Where a button sends its form by GET. A form that says nothing of how it goes is usually sent by a script.
  function queries(element) {
    const form = element.form;
    if (kind(element) !== "submit" || (element.formMethod || own(form, "method")) !== "get") return null;
    if (!Element.prototype.matches.call(form, "[method], [action], [role=search]")) return null;
    return element.hasAttribute("formaction") ? element.formAction : own(form, "action");
  }

  function describe(element) {
    const told = { kind: kind(element), label: label(element), name: element.name ?? "", value: "", options: [] };
    let group = [element];
    if (told.kind === "radio") {
      group = radios(element);
      told.label = squeezed(element.closest("fieldset")?.querySelector("legend")?.innerText) || element.name;
      told.options = group.map((one) => ({ label: label(one), value: one.value, number: number(one), chosen: one.checked }));
    } else if (element.tagName === "SELECT") {
      told.options = [...element.options].map((one) => ({ label: one.label, value: one.value, number: 0, chosen: one.selected }));
    } else if (told.kind === "text" && chosenIn(element).length) {
      told.options = chosenIn(element).map((text) => ({ label: text, value: text, number: 0, chosen: true }));
    } else if (told.kind === "checkbox") told.value = element.checked ? "yes" : "no";
    else if (told.kind === "file") told.value = [...element.files].map((file) => file.name).join(", ");
    else if (told.kind === "combobox") told.value = squeezed(element.innerText);
    else if (told.kind === "link") told.value = element.href;
    else if (["text", "hidden"].includes(told.kind)) told.value = element.value;
    if (told.options.length) told.value = told.options.filter((one) => one.chosen && one.value).map((one) => one.label).join(", ");
    return {
      ...told,
      number: number(group[0]),
      visible: group.some(isOffered),
      above: (shownFor(element) ?? element).getBoundingClientRect().bottom < 0,
      required: Boolean(element.required),
      disabled: element.matches(":disabled") || (Boolean(element.readOnly) && !isPicker(element) && element.role !== "combobox"),
      multiple: element.tagName === "SELECT" && element.multiple,
      suggests: told.kind === "text" && element.matches("[role=combobox], [aria-autocomplete=list], [aria-autocomplete=both]"),
      secret: told.kind === "text" && element.type === "password",
      queries: queries(element),
      invalid: Boolean(element.willValidate) && !element.validity.valid,
    };
  }

  // A widget is told of as the one field that it stands for, and not by its parts.
  function described(list) {
    const widgets = [...document.querySelectorAll("select, input[type=hidden]")].map(shownFor).filter(Boolean);
    const isPart = (one) => one.tagName !== "SELECT" && one.type !== "hidden" && widgets.some((widget) => widget.contains(one));
    return [...list].filter((one) => !isPart(one) && (one.type !== "radio" || radios(one)[0] === one)).map(describe);
  }

  // Each message with the field that it is about, if the page says which.
  function errors(isWanted = () => true) {
    const fields = [...document.querySelectorAll("[aria-invalid=true]")];
    const about = (field) => `${field.getAttribute("aria-errormessage") ?? ""} ${field.getAttribute("aria-describedby") ?? ""}`.split(" ");
    const isMessage = (one) => isVisible(one) && squeezed(one.innerText) && !one.matches(CONTROLS) && !one.querySelector("input, select, textarea, label");
    const found = [...document.querySelectorAll(ERRORS)].filter(isMessage);
    const messages = found.filter((one) => !found.some((other) => other !== one && other.contains(one))).filter(isWanted).map((one) => {
      const field = fields.find((field) => one.id && about(field).includes(one.id));
      return squeezed(`${field ? label(field).replace(/:?$/, ":") : ""} ${one.innerText}`);
    });
    return found.length ? messages : fields.filter(isWanted).map((field) => `${label(field)} is marked as invalid`);
  }

  const forms = () => [...document.querySelectorAll("form")];
  const namesIn = (form) => [...new Set([...own(form, "elements")].filter((one) => one.type !== "hidden").map((one) => one.name || label(one)))];

  function challenges() {
    const shown = (selector) => [...document.querySelectorAll(selector)].filter(isVisible);
    return [
      shown(CAPTCHA).some((one) => !one.closest(".grecaptcha-badge")) && "a CAPTCHA",
      shown("input").some(isCode) && "a second factor",
      shown("input[type=password], input[autocomplete*=webauthn]").some((one) => !setsPassword(one) && !isCode(one)) && "a login",
    ].filter(Boolean);
  }

  async function base64(file) {
    // Not `crypto.subtle`, which a page on plain HTTP lacks: the bytes go out, and are hashed there.
    const url = await new Promise((done) => {
      const reader = new FileReader();
      reader.onload = () => done(reader.result);
      reader.readAsDataURL(file);
    });
    return url.slice(url.lastIndexOf(",") + 1);
  }

  return {
    element: (wanted) => elements[wanted - 1],
    widget(wanted) {
      const element = elements[wanted - 1];
      return widgetOf(element) ?? (isVisible(element) ? element : element.parentElement);
    },
    // Options that show while it is closed are what widgets hold, or belong to other lists.
    beforeOpening() {
      shownAnyway = new Set([...document.querySelectorAll("[role=option]")].filter(isVisible));
    },
    offered: () =>
      [...document.querySelectorAll("[role=option]")].filter((one) => isVisible(one) && one.ariaDisabled !== "true" && !shownAnyway.has(one)),
    // Their places among all elements, by which a screenshot covers them.
    places(wanted, pattern) {
      const marked = new Set(wanted.map((one) => elements[one - 1]).flatMap((one) => (one.type === "radio" ? radios(one) : one)));
      const secret = pattern && new RegExp(pattern, "i");
      const holds = (one) => one.matches("input, textarea, select") && secret && secret.test(one.selectedOptions?.[0]?.label ?? one.value);
      const fields = [...document.querySelectorAll("input, textarea, select")];
      const covered = fields.filter((one) => marked.has(one) || kind(one) === "password" || one.type === "password" || holds(one));
      const all = new Set([...covered, ...covered.map(shownFor), ...covered.flatMap(besideField).map(([, parent]) => parent), ...marked]);
      return [...document.querySelectorAll("*")].flatMap((one, at) => (all.has(one) ? at : []));
    },
    observe: () => ({
      url: location.href,
      title: document.title,
      challenges: challenges(),
      texts: [...texts(document.body ?? document.documentElement, `${CONTROLS}, label`)].map(([text, parent]) => [
        squeezed(text),
        parent.getBoundingClientRect().bottom < 0,
      ]),
      controls: described(document.querySelectorAll(CONTROLS)),
      errors: errors(),
      alerts: errors((one) => one.role === "alert" && !one.matches(FAULTS) && !one.querySelector(FAULTS)),
      forms: forms().map(namesIn),
      post_targets: forms().filter((form) => own(form, "method") === "post").map((form) => own(form, "action")),
      query_forms: forms().filter((form) => own(form, "method") === "get").map((form) => [
        own(form, "action"),
        [...own(form, "elements")].filter((one) => one.name && one.type !== "hidden").map((one) => one.name),
      ]),
    }),
    async form(wanted) {
      const button = elements[wanted - 1];
      const form = button.form ?? button.closest("form");
      const fields = form ? [...own(form, "elements"), ...Element.prototype.querySelectorAll.call(form, "[role=combobox]")] : document.querySelectorAll(FIELDS);
      const submits = kind(button) === "submit";
      const pairs = [];
      for (const [name, value] of form ? new FormData(form, submits ? button : null) : []) {
        pairs.push(value instanceof File ? [name, value.name, await base64(value)] : [name, value, null]);
      }
      return {
        target: submits && button.hasAttribute("formaction") ? button.formAction : form ? own(form, "action") : location.href,
        method: form ? ((submits && button.formMethod) || own(form, "method")).toUpperCase() : "",
        charset: document.characterSet,
        validates: Boolean(form) && !own(form, "noValidate") && !button.formNoValidate,
        button: label(button),
        controls: described([...new Set(fields)].filter((one) => one.matches(FIELDS))),
        // An image button sends where it was clicked.
        point: button.type === "image" ? ["x", "y"].map((axis) => (button.name ? `${button.name}.${axis}` : axis)) : [],
        pairs,
      };
    },
  };
}
