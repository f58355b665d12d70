// Locates a syntax error in JSON text. The messages of `JSON.parse` often omit the position.
import { attempt } from '../errors.ts'

/** Returns the offset of the first unexpected token, or `text.length` if there is none. */
export function findSyntaxErrorOffset(text: string): number {
  const { visit } = require('jsonc-parser') as typeof import('jsonc-parser')
  let errorOffset: number | undefined
  function onError(_code: number, offset: number): void {
    errorOffset ??= offset
  }
  // The parser is recursive, so deeply nested input overflows the stack.
  attempt(() => visit(text, { onError }, { disallowComments: true }))
  return errorOffset ?? text.length
}
