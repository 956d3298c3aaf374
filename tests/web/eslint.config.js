// Run from the repository's root.
import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["src/web/page/vendor/"] },
  js.configs.recommended,
  { files: ["src/web/page/**"], languageOptions: { globals: { ...globals.browser, Diff: "readonly" } } },
  { files: ["tests/web/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  {
    // A session's text must never be parsed as HTML.
    rules: { "no-restricted-syntax": ["error", "Identifier[name=/^(innerHTML|outerHTML|insertAdjacentHTML|dangerouslySetInnerHTML)$/]"] },
  },
];
