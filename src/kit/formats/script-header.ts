// Parses the definition of a script tool: YAML between two `---` lines, in a comment near the top of the file.
import { statSync } from 'node:fs'
import { parse } from 'node:path'
import { readPart } from '../../lib/files/read.ts'
import { readFrontMatter } from '../../lib/formats/front-matter-fields.ts'
import { isModule } from '../../lib/formats/tool-files.ts'
import { isObject } from '../../lib/json/json.ts'
import { loadSchema } from '../../lib/schema/load.ts'
import { decodeText, describeInvalidEncoding, getConversionHint } from '../../lib/text/encoding.ts'
import { flagField, parseStringField, secondsField } from './fields.ts'

const MAX_HEADER_BYTES = 32 * 1024
const DEFAULT_TIMEOUT_SECONDS = 120
const HEADER_DELIMITER = /^\s*(#+|\/\/+|-- |;+|%+)\s*---\s*$/

export interface Script {
  name: string
  description: string
  parameters?: Record<string, unknown>
  readOnly: boolean
  timeout: number
  /** The shebang line: a program and at most one argument. */
  interpreter: [string, ...string[]]
}

/** Returns `undefined` if `file` is not a script tool. Throws if it is one but is invalid. */
export async function readScript(file: string): Promise<Script | undefined> {
  const stats = statSync(file)
  if (!stats.isFile()) return
  const { text: fileStart, isExact, encoding } = decodeText(readPart(file, 0, MAX_HEADER_BYTES))
  const lines = fileStart.split(/\r?\n/)
  const [, program, argument] = lines[0]?.trimEnd().match(/^#!\s*(\S+)\s*(.*)$/) ?? []
  const headerStartIndex = lines.findIndex((line) => HEADER_DELIMITER.test(line))
  if (!program && (headerStartIndex < 0 || isModule(file))) return
  if (encoding !== 'utf-8') throw new Error('it is UTF-16, which interpreters do not run; save it as UTF-8')
  if (!program) throw new Error('its first line must name the interpreter, as in #!/bin/sh')
  if (headerStartIndex < 0) {
    throw new Error('it has no header between two "# ---" lines. If it is not a tool, prefix its name with _')
  }
  const header = extractHeader(lines.slice(headerStartIndex))
  if (!isExact && header.includes('\uFFFD')) {
    throw new Error(`${describeInvalidEncoding('its header', encoding)}. ${getConversionHint(encoding)}`)
  }
  const { fields, ignoredKeys } = await readFrontMatter(`---\n${header}\n---\n`, 'script')
  if (ignoredKeys.length > 0) {
    const validKeys = Object.keys(loadSchema('script').properties ?? {})
    throw new Error(`its header has the unknown field "${ignoredKeys[0]}"; expected one of: ${validKeys.join(', ')}`)
  }
  const definition = readDefinition({ name: parse(file).name, ...fields })
  if (!(stats.mode & 0o111)) throw new Error('it is not executable; run chmod +x on it')
  return { ...definition, interpreter: argument ? [program, argument] : [program] }
}

function extractHeader([openingDelimiter = '', ...lines]: string[]): string {
  const commentPrefix = openingDelimiter.replace(/---\s*$/, '').trim()
  const headerEndIndex = lines.findIndex((line) => HEADER_DELIMITER.test(line))
  const header = lines.slice(0, headerEndIndex).map((line) => line.trimStart())
  if (headerEndIndex < 0 || header.some((line) => line && !line.startsWith(commentPrefix))) {
    throw new Error(`its header must be one comment, closed by "${commentPrefix} ---" within the first 32 KiB`)
  }
  return header.map((line) => line.slice(commentPrefix.length).replace(/^ /, '')).join('\n')
}

function readDefinition(fields: Record<string, unknown>): Omit<Script, 'interpreter'> {
  const name = parseStringField('name', fields.name)
  if (!/^[\w-]{1,64}$/.test(name)) throw new Error(`the name "${name}" must be 1 to 64 letters, digits, _ or -`)
  const parameters = fields.parameters ?? undefined
  if (parameters !== undefined && !(isObject(parameters) && parameters.type === 'object')) {
    throw new Error('"parameters" must be a JSON Schema with "type: object"')
  }
  return {
    name,
    description: parseStringField('description', fields.description),
    parameters,
    readOnly: flagField('readOnly', fields.readOnly),
    timeout: secondsField('timeout', fields.timeout) ?? DEFAULT_TIMEOUT_SECONDS,
  }
}
