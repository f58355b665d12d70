// The tool call: `prepareWidget` compiles and validates the component, and `runWidget` saves and displays it.
import { existsSync, mkdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import type { Context, Proposal } from 'pipechat'
import { replaceFile, startOrAll } from 'pipechat/kit'
import { ComponentInstance, getPropAliases } from './instance.ts'
import { runInteraction } from './interact.ts'
import { findComponent, formatSignature, linkComponent, readLibrary } from './library.ts'
import { type Component, compileModule } from './module.ts'
import { createPropsReader } from './progress-file.ts'
import type { Fields } from './values.ts'

export interface WidgetArgs {
  name: string
  source?: string
  scope?: 'user' | 'project'
  props?: Fields
  follow?: string
}

export interface PreparedWidget {
  component?: Component
  props: Fields
  readNewProps?: () => Fields | undefined
  save?: { path: string; source: string; previousSource?: string }
}

const readFileIfExists = (path: string): string | undefined =>
  existsSync(path) ? readFileSync(path, 'utf8') : undefined

export function prepareWidget(args: WidgetArgs, context: Context): Proposal<PreparedWidget> {
  const { name, source, props = {} } = args
  if (!/^[a-z\d][\w-]{0,63}$/i.test(name)) {
    throw new Error(
      `Invalid name "${name}". Expected at most 64 letters, digits, - and _, starting with a letter or digit`,
    )
  }
  if (context.env('TERM') === 'dumb')
    throw new Error('Cannot render a widget with TERM=dumb. Ask in your reply instead')
  const library = readLibrary(context.folders('widgets'))
  const readNewProps = args.follow ? createPropsReader(args.follow, context) : undefined
  if (!source) {
    const component = validateFirstFrame(findComponent(name, library), props)
    return { summary: name, targets: [name], readOnly: true, args: { component, props, readNewProps } }
  }

  const path = getSavePath(args, context)
  const file = { name, path, ...compileModule(source, `${name}.lisp`) }
  const otherModules = library.filter((otherModule) => otherModule.path !== path)
  const compiledComponent = linkComponent(file, name, otherModules)
  const preparedWidget: PreparedWidget = {
    component: compiledComponent && validateFirstFrame(compiledComponent, props),
    props,
    readNewProps,
  }
  const previousSource = readFileIfExists(path)
  if (previousSource === source) return { summary: name, targets: [name], readOnly: true, args: preparedWidget }
  return {
    summary: `${previousSource === undefined ? 'Save' : 'Replace'} ${path}`,
    preview: source,
    targets: [name],
    aliases: [path],
    args: { ...preparedWidget, save: { path, source, previousSource } },
  }
}

function getSavePath({ name, scope }: WidgetArgs, { paths }: Context): string {
  const projectPath = paths.project && join(paths.project, 'widgets', `${name}.lisp`)
  if (scope === 'project') {
    if (projectPath) return projectPath
    throw new Error('This project is not trusted. Ask the user to run /trust, or use scope "user"')
  }
  if (projectPath && existsSync(projectPath)) {
    throw new Error(`${projectPath} would shadow this component. Use scope "project" or another name`)
  }
  return join(paths.config, 'widgets', `${name}.lisp`)
}

/** Renders the first frame off screen, so that an error is thrown before the approval prompt and before saving. */
function validateFirstFrame(component: Component, props: Fields): Component {
  const acceptedKeys = component.parameters.flatMap(getPropAliases)
  const unknownKeys = Object.keys(props).filter((key) => !acceptedKeys.includes(key))
  if (unknownKeys.length > 0)
    throw new Error(`Unknown prop ${unknownKeys.join(', ')} for component ${formatSignature(component)}`)
  new ComponentInstance(component, props, (text) => text).render(80)
  return component
}

export async function runWidget(
  { component, props, readNewProps, save }: PreparedWidget,
  context: Context,
): Promise<string> {
  if (save) {
    if (readFileIfExists(save.path) !== save.previousSource)
      throw new Error(`${save.path} was modified concurrently; the widget was not saved`)
    await context.willChange(save.path)
    mkdirSync(dirname(save.path), { recursive: true })
    replaceFile(save.path, Buffer.from(save.source))
  }
  if (!component) return 'The views are saved. The source has no component to show.'
  if (!context.terminal) throw new Error('Cannot display a widget: no terminal is available')
  const resultJson = await context.terminal.use((io) => {
    const instance = new ComponentInstance(component, props, io.visible)
    return runInteraction(instance, io, { signal: context.signal, hasColor: !context.env('NO_COLOR'), readNewProps })
  })
  return startOrAll(resultJson, context)
}
