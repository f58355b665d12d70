// Finds the files that a command line or a script may execute. It is a lexical approximation, and runs nothing.
import { existsSync, statSync } from 'node:fs'
import { dirname, extname, join, resolve } from 'node:path'
import { attempt } from '../../errors.ts'
import { expandHome } from '../../files/home.ts'

const SCRIPT_EXTENSION = /\.((ba|z)?sh|py|[cm]?[jt]s|rb|pl|php|lua|awk|sed)$/i
const SHELL_SHEBANG = /^#![^\n]*\b(ba|da|z|k)?sh\b/
/** Words after which the next word is still the name of a program or script. */
const COMMAND_PREFIX =
  /^(if|then|else|do|exec|command|env|source|\.|(ba|da|z)?sh|node|python3?|npx|pnpm|yarn|uv|run|-.*)$/
/** Programs that do not execute the files in their arguments. */
const DATA_PROGRAM =
  /^(echo|printf|git|[ef]?grep|test|\[\[?|rm|touch|wc|diff|eslint|prettier|biome|tsc|ruff|black|flake8|mypy|shellcheck)$/
const SIMPLE_COMMAND = /[^\n;&|(){}`]+/g
const WORD = /[^\s"'<>=!]+/g
const MAX_PATH_LENGTH = 1024

interface Word {
  text: string
  isCommandName: boolean
}

const runsDataProgram = (command: string): boolean =>
  DATA_PROGRAM.test(command.match(WORD)?.find((text) => !COMMAND_PREFIX.test(text)) ?? '')

/** Lists the words of each command in `script`, and each quoted string, since a path may contain spaces. */
function listWords(script: string): Word[] {
  const code = script
    .replace(/^[ \t]*#.*/gm, '')
    .replace(/\$(HOME\b|\{HOME\})/g, '~')
    .replace(/"\$(\w+|\{\w+\})"(?=\/)|\$(\w+|\{\w+\})(?=\/)/g, '')
    .replace(SIMPLE_COMMAND, (command) => (runsDataProgram(command) ? '' : command))
  const words = (code.match(SIMPLE_COMMAND) ?? []).flatMap((command) => {
    const texts = command.match(WORD) ?? []
    const nameIndex = texts.findIndex((text) => !COMMAND_PREFIX.test(text))
    return texts.map((text, index) => ({ text, isCommandName: index === nameIndex }))
  })
  const quotedStrings = code.match(/(?<=["')])[^"'()\n]+(?=["'])/g) ?? []
  return [...words, ...quotedStrings.map((text) => ({ text, isCommandName: false }))].filter(
    ({ text }) => text.length <= MAX_PATH_LENGTH && !/[\0$*]/.test(text),
  )
}

/** A missing absolute path may be what remains of `$(dirname "$0")/name`, so it is also treated as relative. */
function resolveWord(text: string, directories: string[]): string[] {
  const mayBeRelative = text.startsWith('/') && !existsSync(text)
  return directories.flatMap((directory) => [
    resolve(directory, expandHome(text)),
    ...(mayBeRelative ? [join(directory, text)] : []),
  ])
}

/**
 * Returns the files that the shell code `script` names, relative to any of `directories`: executables and scripts, or
 * with `includesData` every existing file. A missing file is included if it is named like a program.
 */
export function findCommandFiles(script: string, directories: string[], includesData = false): string[] {
  return listWords(script).flatMap(({ text, isCommandName }) =>
    [...new Set(resolveWord(text, directories))].filter((path) => {
      const stats = attempt(() => statSync(path, { throwIfNoEntry: false }))
      if (stats && !stats.isFile()) return false
      if (isCommandName && /[^/]\/[^/]|^\/[^/]/.test(text)) return true
      if (!stats) return SCRIPT_EXTENSION.test(text) && !/\s/.test(text)
      return includesData || SCRIPT_EXTENSION.test(text) || (text.includes('/') && (stats.mode & 0o111) !== 0)
    }),
  )
}

/** Python searches the script's directory first, so a file there can also replace a module of the standard library. */
function findPythonModules(path: string, text: string): string[] {
  const statements = text.matchAll(/^[ \t]*(?:from +(\.*)([\w.]*) +)?import +\(?([\w., ]{0,1024})/gm)
  const moduleNames = [...statements].flatMap(([, dots, parent, names = '']) =>
    names.split(',').map((name) => {
      const moduleName = name.trim().split(' ')[0] ?? ''
      const directory = join(dirname(path), '../'.repeat(Math.max(0, (dots?.length ?? 0) - 1)))
      return { directory, parts: `${parent ?? ''}.${moduleName}`.split('.').filter(Boolean) }
    }),
  )
  return moduleNames.flatMap(({ directory, parts }) =>
    parts
      .map((_, index) => join(directory, ...parts.slice(0, index + 1)))
      .filter((stem) => existsSync(dirname(stem)))
      .flatMap((stem) => [`${stem}.py`, join(stem, '__init__.py')]),
  )
}

/** Returns the files that the script at `path` may run or import. `workingDirectory` is where it is executed. */
export function findScriptFiles(path: string, text: string, workingDirectory: string): string[] {
  const isShellScript = text.startsWith('#!') ? SHELL_SHEBANG.test(text) : /^(\.(ba|z)?sh)?$/.test(extname(path))
  if (isShellScript) return findCommandFiles(text, [workingDirectory, dirname(path)])
  if (extname(path) === '.py' || /^#![^\n]*python/.test(text)) return findPythonModules(path, text)
  return text
    .matchAll(/\b(?:from|import|require)[ (]{0,2}["'](\.\.?\/[^"'\n\0]{1,1024})["']/g)
    .map(([, specifier = '']) => resolve(dirname(path), specifier))
    .flatMap((file) =>
      SCRIPT_EXTENSION.test(file)
        ? [file, file.replace(/js$/, 'ts')]
        : ['.js', '.ts', '/index.js', '/index.ts'].map((suffix) => file + suffix),
    )
    .toArray()
}
