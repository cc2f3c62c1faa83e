import js from "@eslint/js";
import globals from "globals";

const htmlSinks = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  { ignores: ["target/", "crates/paceline-cli/assets/uplot/"] },
  js.configs.recommended,
  {
    files: ["crates/paceline-cli/assets/*.js"],
    languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } },
    rules: {
      "no-restricted-properties": [
        "error",
        ...htmlSinks.map((property) => ({ property, message: "Names must stay text." })),
      ],
    },
  },
  {
    files: [
      "bench/**/*.js",
      "crates/*/tests/**/*.js",
      "crates/paceline-cli/preload/*.cjs",
      "tests/**/*.js",
    ],
    languageOptions: { globals: globals.node },
  },
];
