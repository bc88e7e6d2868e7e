root: true
extends: eslint:recommended
env: {browser: true, es6: true}
# The latest that Debian's and Ubuntu's ESLint reads.
parserOptions: {ecmaVersion: 2020, sourceType: module}
globals: {TextDecoderStream: readonly}
rules:
  eqeqeq: error
  no-shadow: error
  no-var: error
  prefer-const: error
  # It takes any assignment to a property after an await for a race.
  require-atomic-updates: "off"
