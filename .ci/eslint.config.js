// Paths are relative to the repository's root, where `lint-js` runs eslint.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["daemon/viewer/**"], languageOptions: { globals: globals.browser } },
  { ignores: ["daemon/viewer/**"], languageOptions: { globals: globals.nodeBuiltin } },
];
