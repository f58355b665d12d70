// Loads build output by name: `tools/NAME`, `lib/LIBRARY`, `kit` and `index`.
import { createRequire } from 'node:module'
import { join } from 'node:path'

/** The loader of each bundle. Set only in the single executable, which has no bundle files. */
let embeddedLoaders: Record<string, () => unknown> | undefined

export function registerEmbeddedBundles(loaders: Record<string, () => unknown>): void {
  embeddedLoaders = loaders
}

export const loadBundle = (name: string): unknown =>
  embeddedLoaders ? embeddedLoaders[name]?.() : createRequire(__filename)(join(__dirname, `${name}.cjs`))
