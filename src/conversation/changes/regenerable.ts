// The directories that /undo does not cover, because a package manager or a build recreates them.
import { existsSync } from 'node:fs'
import { basename, join } from 'node:path'

/** Maps each name to a file that the directory must contain, if the name alone is ambiguous. */
const MARKER_FILE_BY_NAME = new Map([
  ['node_modules', ''],
  ['.venv', ''],
  ['venv', 'pyvenv.cfg'],
  ['target', 'CACHEDIR.TAG'],
  ['__pycache__', ''],
  ['.pytest_cache', ''],
  ['.mypy_cache', ''],
  ['.ruff_cache', ''],
  ['.tox', ''],
  ['.next', ''],
])

export function isRegenerableDirectory(path: string): boolean {
  const markerFile = MARKER_FILE_BY_NAME.get(basename(path))
  return markerFile !== undefined && (markerFile === '' || existsSync(join(path, markerFile)))
}
