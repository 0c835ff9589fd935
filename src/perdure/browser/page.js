// What perdure reads from a page. Evaluated once for each document; the page's own scripts have no name for the result.
() => {
  const CONTROLS = "a[href], button, input, select, textarea, summary, [role=button], [role=link], [role=tab]";
  const CAPTCHA = ["iframe[src*=captcha i]", "iframe[src*=turnstile i]", "[class*=captcha i]", "[id*=captcha i]",
    "[name*=captcha i]", ".cf-turnstile"].join();
  const CODE = /\b(one[- ]time|verification|authenticator|authentication|2fa|two[- ]factor) (pass)?code\b|\b(t?otp|mfa)\b/i;
  const elements = [];
  const numbers = new Map();
  const number = (element) => numbers.get(element) ?? numbers.set(element, elements.push(element)).get(element);
  const squeezed = (text) => (text ?? "").replace(/\s+/g, " ").trim();
  // A field named `action` or `elements` hides the form's own property of that name.
  const own = (form, name) => Reflect.get(HTMLFormElement.prototype, name, form);

  function isVisible(element) {
    const box = element.getBoundingClientRect();
    const isShown = element.checkVisibility({ opacityProperty: true, visibilityProperty: true });
    return isShown && box.width > 1 && box.height > 1 && box.right + scrollX > 0 && box.bottom + scrollY > 0;
  }

  const isChoice = (element) => element.type === "radio" || element.type === "checkbox";
  // A styled checkbox is often hidden behind its label.
  const isOffered = (element) => isVisible(element) || (isChoice(element) && [...element.labels].some(isVisible));

  function* texts(root, skipped) {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      const { data, parentElement } = walker.currentNode;
      if (data.trim() && !parentElement.closest(skipped) && isVisible(parentElement)) yield [data, parentElement];
    }
  }

  function label(element) {
    const labels = [...(element.labels ?? [])].flatMap((one) => [...texts(one, "select, textarea")].map(([text]) => text));
    const inner = element.matches("input, select, textarea") ? "" : element.innerText;
    const caption = ["submit", "button", "reset"].includes(element.type) ? element.value : "";
    const names = [element.ariaLabel, labels.join(" "), inner, caption, element.placeholder, element.title, element.name];
    return squeezed(names.find(squeezed));
  }

  const radios = (element) =>
    element.name
      ? [...document.getElementsByName(element.name)].filter((one) => one.type === "radio" && one.form === element.form)
      : [element];

  const isCode = (element) => element.autocomplete === "one-time-code" || (!isChoice(element) && CODE.test(label(element)));

  function kind(element) {
    if (element.matches("input, button")) {
      if (["submit", "image"].includes(element.type)) return element.form ? "submit" : "button";
      if (["button", "reset"].includes(element.type)) return "button";
      if (element.type !== "hidden" && isCode(element)) return "password";
      return ["radio", "checkbox", "file", "password", "hidden"].includes(element.type) ? element.type : "text";
    }
    return { SELECT: "select", TEXTAREA: "text", A: "link" }[element.tagName] ?? "button";
  }

  function describe(element) {
    const told = { kind: kind(element), label: label(element), name: element.name ?? "", value: "", options: [] };
    let group = [element];
    if (told.kind === "radio") {
      group = radios(element);
      told.label = squeezed(element.closest("fieldset")?.querySelector("legend")?.innerText) || element.name;
      told.options = group.map((one) => ({ label: label(one), value: one.value, number: number(one), chosen: one.checked }));
    } else if (told.kind === "select") {
      told.options = [...element.options].map((one) => ({ label: one.label, value: one.value, number: 0, chosen: one.selected }));
    } else if (told.kind === "checkbox") told.value = element.checked ? "yes" : "no";
    else if (told.kind === "file") told.value = [...element.files].map((file) => file.name).join(", ");
    else if (told.kind === "link") told.value = element.href;
    else if (["text", "hidden"].includes(told.kind)) told.value = element.value;
    if (told.options.length) told.value = told.options.filter((one) => one.chosen && one.value).map((one) => one.label).join(", ");
    return {
      ...told,
      number: number(group[0]),
      visible: group.some(isOffered),
      above: element.getBoundingClientRect().bottom < 0,
      required: Boolean(element.required),
      disabled: element.matches(":disabled") || Boolean(element.readOnly),
      invalid: Boolean(element.willValidate) && !element.validity.valid,
    };
  }

  const described = (list) => [...list].filter((one) => one.type !== "radio" || radios(one)[0] === one).map(describe);

  function challenge() {
    const shown = (selector) => [...document.querySelectorAll(selector)].filter(isVisible);
    if (shown(CAPTCHA).some((one) => !one.closest(".grecaptcha-badge"))) return "a CAPTCHA";
    if (shown("input").some(isCode)) return "a second factor";
    return shown("input[type=password], input[autocomplete*=webauthn]").length ? "a login" : null;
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
    // Their places among all fields, by which a screenshot covers them.
    places(wanted, pattern) {
      const marked = new Set(wanted.map((one) => elements[one - 1]).flatMap((one) => (one.type === "radio" ? radios(one) : one)));
      const secret = pattern && new RegExp(pattern, "i");
      const holds = (one) => one.matches("input, textarea, select") && secret && secret.test(one.selectedOptions?.[0]?.label ?? one.value);
      return [...document.querySelectorAll("input, textarea, select")].flatMap((one, at) => (marked.has(one) || kind(one) === "password" || holds(one) ? at : []));
    },
    observe: () => ({
      url: location.href,
      title: document.title,
      challenge: challenge(),
      texts: [...texts(document.body ?? document.documentElement, `${CONTROLS}, label`)].map(([text, parent]) => [
        squeezed(text),
        parent.getBoundingClientRect().bottom < 0,
      ]),
      controls: described(document.querySelectorAll(CONTROLS)),
      query_forms: [...document.querySelectorAll("form")].filter((form) => own(form, "method") === "get").map((form) => [
        own(form, "action"),
        [...own(form, "elements")].filter((one) => one.name && one.type !== "hidden").map((one) => one.name),
      ]),
    }),
    async form(wanted) {
      const button = elements[wanted - 1];
      const form = button.form ?? button.closest("form");
      const fields = form ? own(form, "elements") : document.querySelectorAll("input, select, textarea");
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
        controls: described([...fields].filter((one) => one.matches("input, select, textarea"))),
        pairs,
      };
    },
  };
}
