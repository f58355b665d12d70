// The keywords of a schema, and the lookup of a key in one.

/** JSON types, and the JavaScript types that a library call may require. */
export type SchemaType =
  'string' | 'number' | 'integer' | 'boolean' | 'array' | 'object' | 'function' | 'AbortSignal' | 'Buffer'

/** The subset of JSON Schema that `applySchema` enforces. */
export interface Schema {
  type?: SchemaType | SchemaType[]
  properties?: Record<string, Schema>
  patternProperties?: Record<string, Schema>
  additionalProperties?: Schema | false
  required?: string[]
  items?: Schema
  pattern?: string
  /** For a `path`, the YAML value `~` is the home directory instead of null. */
  format?: string
  minimum?: number
  exclusiveMinimum?: number
  maximum?: number
  /** Describes a valid value in error messages. */
  'x-expected'?: string
  /** The tool that reads this section validates it, so that one invalid entry does not disable the others. */
  'x-validatedByTool'?: boolean
  /** In front matter, a misspelling of this key is an error, because ignoring it would change the run. */
  'x-affectsRun'?: boolean
  /** In front matter, another program's key that is reported as ignored, although it resembles a supported one. */
  'x-unsupported'?: boolean
  /** In front matter, a restriction that cannot be applied and must not be ignored. The value is the fix. */
  'x-rejected'?: string
  /** How unquoted YAML scalars without a declared type are read, here and below. See `resolveScalars`. */
  'x-scalars'?: 'text' | 'json' | 'schema' | 'setting'
  /** The `x-scalars` of the keys that this schema does not declare. */
  'x-undeclaredScalars'?: Schema['x-scalars']
}

export const getSchemaTypes = ({ type }: Schema): SchemaType[] => [type ?? []].flat()

const normalizeKey = (key: string): string => key.toLowerCase().replace(/[-_]/g, '')

/** Returns the declared spelling of `key`, ignoring case, `-` and `_`. */
export function findDeclaredKey(declaredKeys: string[], key: string): string | undefined {
  return declaredKeys.includes(key) ? key : declaredKeys.find((name) => normalizeKey(name) === normalizeKey(key))
}

/** Returns the schema of the property `key`, or `undefined` if `schema` forbids it. */
export function getPropertySchema(schema: Schema, key: string): Schema | undefined {
  const { properties = {}, patternProperties = {}, additionalProperties = {} } = schema
  if (Object.hasOwn(properties, key)) return properties[key]
  const patternEntry = Object.entries(patternProperties).find(([pattern]) => new RegExp(pattern).test(key))
  return patternEntry?.[1] ?? (additionalProperties || undefined)
}
