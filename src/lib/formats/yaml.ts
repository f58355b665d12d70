// Parses YAML in bounded time.
import { messageOf } from '../errors.ts'
import type { Schema } from '../schema/schema.ts'

// The parser's duplicate key check takes quadratic time.
const MAX_COLONS = 10_000

/** `schema` determines which unquoted scalars are strings. Throws a `Failure` for an ambiguous one. */
export type YamlParser = (text: string, schema?: Schema) => unknown

/** Lazily loads the parser. Its error messages are one line, with the source location. */
export async function loadYaml(): Promise<YamlParser> {
  const { parseDocument, visit } = await import('yaml')
  const { resolveScalars, UnquotedScalar } = await import('./yaml-scalars.ts')

  function parseWithSources(text: string): unknown {
    const document = parseDocument(text, { logLevel: 'error', merge: true })
    // An unknown tag, as in `apiKey: !secret name`, would be dropped from the value.
    const error = document.errors[0] ?? document.warnings.find(({ code }) => code === 'TAG_RESOLVE_FAILED')
    if (error) throw new Error(error.message.replace(/^(Unresolved tag): \S+/, '$1 (quote a value that starts with !)'))
    visit(document, {
      Scalar(role, node) {
        const { value, source, tag } = node
        if (tag || !source || typeof value === 'string' || typeof value === 'symbol') return
        node.value = role === 'key' ? source : new UnquotedScalar(value, source)
      },
    })
    return document.toJS()
  }

  return (text, schema = {}) => {
    if (text.split(':', MAX_COLONS + 2).length > MAX_COLONS + 1) {
      throw new Error('it exceeds the limit of 10,000 entries')
    }
    let value: unknown
    try {
      value = parseWithSources(text)
    } catch (error) {
      // The remaining lines of the message quote the source, which may contain a secret.
      throw new Error(messageOf(error).split('\n')[0]?.replace(/[:.]$/, ''))
    }
    return resolveScalars(value, schema) ?? {}
  }
}
