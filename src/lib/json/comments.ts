// JSON with comments (JSONC), as used in editor settings.

/** The closing quote is optional, so that an unterminated string is not scanned twice. */
const STRING = /"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|'[^'\n]*'/
/** The lookbehind prevents the slashes of an unquoted URL or glob from starting a comment. */
const COMMENT = /(?<=^|[\s{}[\],"]|: ?(?:\d{1,20}|true|false|null))(?:\/\/[^\r\n]*|\/\*(?![).\]])[\s\S]*?(?:\*\/|$))/
const STRING_OR_COMMENT = new RegExp(`${STRING.source}|${COMMENT.source}`, 'g')

/** Replaces comments with spaces, which preserves line and column numbers. */
export const stripJsonComments = (json: string): string =>
  json.replace(STRING_OR_COMMENT, (token) => (token.startsWith('/') ? token.replace(/[^\r\n]/g, ' ') : token))
