import { createHash } from 'node:crypto'
import { lstatSync, readdirSync, readFileSync, readlinkSync } from 'node:fs'

/** Lists every path below `root` with its mode and content, except `excludedNames` directly in `root`. */
export function listTree(root, excludedNames = ['.git'], directory = '') {
  // Latin-1 preserves names that are not valid UTF-8.
  const toPath = (name) => Buffer.concat([Buffer.from(root), Buffer.from(name, 'latin1')])
  return readdirSync(toPath(directory), 'latin1')
    .filter((name) => !excludedNames.includes(name))
    .sort()
    .flatMap((name) => {
      const path = toPath(`${directory}/${name}`)
      const stats = lstatSync(path)
      const description = `${directory}/${name} ${stats.mode.toString(8)}`
      if (stats.isDirectory()) return [description, ...listTree(root, [], `${directory}/${name}`)]
      if (stats.isFile()) return `${description} ${createHash('sha1').update(readFileSync(path)).digest('hex')}`
      return stats.isSymbolicLink() ? `${description} ${readlinkSync(path, 'latin1')}` : description
    })
}
