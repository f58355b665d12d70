// /json-schema: prints a schema for an editor. The single executable has no schemas/ directory to refer to.
import { createUsageError } from '../../lib/errors.ts'
import { readSchemaText, SCHEMA_NAMES } from '../../lib/schema/load.ts'
import type { AppCommand } from './command.ts'

export const jsonSchemaCommand: AppCommand = {
  command: 'json-schema',
  description: 'Print the JSON Schema of config.yaml or of front matter',
  args: { kind: { description: `One of: ${SCHEMA_NAMES.join(', ')}. The default is config.` } },
  reports: true,
  run([kind = 'config']) {
    const name = SCHEMA_NAMES.find((candidate) => candidate === kind.toLowerCase())
    if (!name) throw createUsageError(`Unknown schema "${kind}". Expected one of: ${SCHEMA_NAMES.join(', ')}.`)
    return readSchemaText(name).trimEnd()
  },
}
