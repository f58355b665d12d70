// A separate module, so that it can be loaded lazily with `require` while it imports the libraries as ES modules.
export * as languages from '@speed-highlight/core/languages'
export { tokenizeWith } from '@speed-highlight/core/tokenize'
