// The source is bundled as CommonJS, and a few modules use `__dirname`, or `require` to load a library lazily.
// A test that imports such a module must import this file first.
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { projectRoot } from './fixture.js'

globalThis.__dirname = join(projectRoot, 'dist')
// The syntax highlighter has the only `require` with a relative path.
globalThis.require = createRequire(join(projectRoot, 'src/terminal/'))
