// The values, scopes and type conversions of the widget language.
import { checkAllocation, consumeSteps, LIMITS, runNested, WidgetError } from './limits.ts'

export type Value = null | boolean | number | string | Keyword | Procedure | Value[] | Fields
export type Fields = { [key: string]: Value }

export class Keyword {
  readonly name: string

  constructor(name: string) {
    this.name = name
  }
}

export class Procedure {
  readonly call: (args: Value[]) => Value
  /** The scope that the closure captures. */
  readonly scope?: Scope

  constructor(call: (args: Value[]) => Value, scope?: Scope) {
    this.call = call
    this.scope = scope
  }
}

export class Scope {
  readonly variables = new Map<string, Value>()
  readonly parent?: Scope

  constructor(parent?: Scope) {
    this.parent = parent
  }

  /** Creates a nested scope that binds `names` to `values`. A name without a value is nil. */
  createChild(names: string[] = [], values: Value[] = []): Scope {
    const scope = new Scope(this)
    consumeSteps(names.length)
    for (const [index, name] of names.entries()) scope.variables.set(name, values[index] ?? null)
    return scope
  }

  /** Returns the nearest scope that defines `name`. */
  findOwner(name: string): Scope | undefined {
    for (let scope: Scope | undefined = this; scope; scope = scope.parent) {
      if (scope.variables.has(name)) return scope
      consumeSteps(1)
    }
  }

  get(name: string): Value | undefined {
    return this.findOwner(name)?.variables.get(name)
  }
}

export const isFields = (value: unknown): value is Fields =>
  typeof value === 'object' && value !== null && Object.getPrototypeOf(value) === Object.prototype

export const toList = (value: Value | undefined): Value[] => (Array.isArray(value) ? value : [])

export function toNumber(value: Value | undefined): number {
  if (typeof value === 'string') consumeSteps(value.length / 16)
  const number = typeof value === 'object' ? 0 : Number(value)
  return Number.isFinite(number) ? number : 0
}

export const clamp = (number: number, minimum: number, maximum: number): number =>
  Math.max(minimum, Math.min(maximum, number))

export function toText(value: Value | undefined): string {
  if (value === null || value === undefined) return ''
  if (typeof value !== 'object') return String(value)
  if (value instanceof Keyword) return `:${value.name}`
  return Array.isArray(value) ? joinTexts(value, '') : toJson(value)
}

export function joinTexts(values: Value[], separator: string): string {
  const texts = values.map((value) => runNested(toText, value))
  checkAllocation(texts.reduce((length, text) => length + separator.length + text.length, 0))
  return texts.join(separator)
}

export function toJson(value: Value): string {
  if (value instanceof Procedure) throw new WidgetError('cannot display or emit a function; call it instead')
  if (value instanceof Keyword) return JSON.stringify(value.name)
  if (typeof value === 'string') checkAllocation(value.length)
  if (value === null || typeof value !== 'object') return JSON.stringify(value)
  const serializeItem = (item: Value) => runNested(toJson, item)
  if (Array.isArray(value)) return `[${joinTexts(value.map(serializeItem), ',')}]`
  const fields = Object.entries(value).map(([key, item]) => `${toJson(key)}:${serializeItem(item)}`)
  return `{${joinTexts(fields, ',')}}`
}

/** Compares structurally. A number also equals a numeric string with the same value. */
export function isEqual(a: Value, b: Value): boolean {
  if (typeof a === 'string') consumeSteps(a.length / 16)
  if (a === b) return true
  if (typeof a === 'number' && typeof b === 'string') return isEqual(b, a)
  if (typeof a === 'string' && typeof b === 'number') return a.trim() !== '' && Number(a) === b
  if (a instanceof Keyword && b instanceof Keyword) return isEqual(a.name, b.name)
  const isEqualNested = (x: Value, y: Value | undefined) =>
    y !== undefined && runNested((other) => isEqual(x, other), y)
  if (Array.isArray(a) && Array.isArray(b))
    return a.length === b.length && a.every((item, i) => isEqualNested(item, b[i]))
  if (!isFields(a) || !isFields(b)) return false
  const [fields, otherKeys] = [Object.entries(a), Object.keys(b)]
  consumeSteps(fields.length + otherKeys.length)
  return fields.length === otherKeys.length && fields.every(([key, item]) => isEqualNested(item, b[key]))
}

/** Limits the state that accumulates across ticks. The step limit bounds only a single tick. */
export function checkStateSize(state: Scope): void {
  let size = 0
  const reachableObjects = new Set<object>([state])
  const visitValue = (value: Value | Scope | undefined) => {
    size += typeof value === 'string' ? value.length + 1 : 1
    if (size > LIMITS.state)
      throw new WidgetError(`the variables contain more than ${LIMITS.state} characters and items`)
    if (value && typeof value === 'object') reachableObjects.add(value)
  }
  // A `Set` iterator also visits the elements that are added during iteration.
  for (const container of reachableObjects) {
    const contents =
      container instanceof Scope ? [container.parent, ...container.variables.values()] : Object.values(container)
    contents.forEach(visitValue)
  }
}
