// Finds a component in the `.lisp` files of the `widgets/` directories.
import { readdirSync, readFileSync, statSync } from 'node:fs'
import { basename, join } from 'node:path'
import { decodeText, explainInvalid, messageOf } from 'pipechat/kit'
import { LIMITS } from './limits.ts'
import { type Component, compileModule, linkModule, type Module } from './module.ts'

/** `error` is set if the file does not compile. It is thrown only when that file is requested. */
interface ModuleFile extends Module {
  name: string
  path: string
  error?: Error
}

/** Later files take precedence. */
export function readLibrary(directories: string[]): ModuleFile[] {
  return directories.flatMap((directory) =>
    readdirSync(directory)
      .filter((file) => /^[^.].*\.lisp$/i.test(file))
      .sort()
      .map((file) => readModule(join(directory, file))),
  )
}

function readModule(path: string): ModuleFile {
  const name = basename(path).replace(/\.lisp$/i, '')
  try {
    const stats = statSync(path)
    if (!stats.isFile() || stats.size > LIMITS.sourceBytes) {
      throw new Error(`${path} is not a regular file of at most ${LIMITS.sourceBytes} bytes`)
    }
    const { text: source, isExact, encoding } = decodeText(readFileSync(path))
    if (!isExact) {
      const { cause, cure } = explainInvalid(path, encoding)
      throw new Error(`${cause}. ${cure}`)
    }
    return { name, path, ...compileModule(source, path) }
  } catch (error) {
    return { name, path, components: [], views: new Map(), error: error as Error }
  }
}

/**
 * Links `file` and returns its component `name`, or else its first component. Returns `undefined` if it has only views.
 */
export function linkComponent(file: ModuleFile, name: string, library: ModuleFile[]): Component | undefined {
  if (file.error) throw file.error
  try {
    linkModule(file, library)
  } catch (error) {
    throw new Error(messageOf(error) + formatModuleErrors(library))
  }
  return file.components.findLast((component) => component.name === name) ?? file.components[0]
}

export function findComponent(name: string, library: ModuleFile[]): Component {
  const file =
    library.findLast((candidate) => candidate.name === name) ??
    library.findLast(({ components }) => components.some((component) => component.name === name))
  const component = file && linkComponent(file, name, library)
  if (component) return component
  const signatures = new Set(library.flatMap(({ components }) => components.map(formatSignature)))
  throw new Error(
    `Component "${name}" not found. Pass its source, or use: ${[...signatures].join(', ')}${formatModuleErrors(library)}`,
  )
}

export const formatSignature = ({ name, parameters }: Component): string => `${name} (${parameters.join(' ')})`

const formatModuleErrors = (library: ModuleFile[]): string =>
  library.map(({ error }) => (error ? `\nSkipped: ${error.message}` : '')).join('')
