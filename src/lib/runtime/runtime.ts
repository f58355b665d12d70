// Differences between Node and Bun, the runtime of the single executable.

export const isExecutable = process.versions.bun !== undefined

export const describeRuntime = (): string =>
  isExecutable ? `Bun ${process.versions.bun}, built in` : `Node ${process.version}`

/** Returns the heap limit in bytes. Bun has none: its reported `heap_size_limit` grows with usage. */
export const getHeapLimit = (): number =>
  isExecutable ? Number.POSITIVE_INFINITY : process.getBuiltinModule('node:v8').getHeapStatistics().heap_size_limit

/** Set on `globalThis`, because the entry point is a separate bundle. */
export const V8_FLAGS_CHANGED = Symbol.for('chat.v8FlagsChanged')

/**
 * Makes V8 collect garbage sooner instead of growing the heap, which saves over 40 MB in a long run. Bundles that
 * are loaded afterwards cannot use the bytecode cache, so a short run must not call this.
 */
export function limitHeapGrowth(): void {
  if (isExecutable) return
  Reflect.set(globalThis, V8_FLAGS_CHANGED, true)
  for (const flag of ['--semi-space-growth-factor=1', '--heap-growing-percent=30'])
    process.getBuiltinModule('node:v8').setFlagsFromString(flag)
}
