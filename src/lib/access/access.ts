// Builds the `Access` of a path for the permission rules, and evaluates the read rules.
import { join, resolve } from 'node:path'
import type { Context } from '../../api/context.ts'
import type { Access } from '../../api/tool.ts'
import { attempt } from '../errors.ts'
import { home } from '../files/home.ts'
import { followLinks, isInside, type Place, stripDirectoryPrefix, toWorkspaceRelativePath } from '../files/paths.ts'
import { isFolder } from '../files/read.ts'
import { isSecretPath } from './secret-files.ts'

type PermissionDecision = ReturnType<Context['verdict']>

/** Rules with this name guard file contents for every tool, whether or not a tool of that name is installed. */
export const READ_PERMISSION = 'read'

/** The real paths of chat's configuration and state. */
interface AppPaths {
  paths: Context['paths']
  /** Paths that contain secrets or conversations. */
  secretPaths: string[]
}

let cachedAppPaths: AppPaths | undefined

function getAppPaths(context: Context): AppPaths {
  const { paths } = context
  if (cachedAppPaths?.paths !== paths) {
    const configFile = resolve(context.env('CHAT_CONFIG') || join(paths.config, 'config.yaml'))
    const secretPaths = [paths.state, configFile, join(paths.config, 'config.yaml'), join(paths.config, '.env')]
    cachedAppPaths = {
      paths,
      secretPaths: secretPaths.map((path) => followLinks(path)),
    }
  }
  return cachedAppPaths
}

/** A file named `credentials` is secret, but a directory is not. Calls `stat` only when the type affects the result. */
const hasSecretName = (path: string): boolean =>
  isSecretPath(path) && (isSecretPath(`${path}/`) || !attempt(() => isFolder(path)))

export const isSecret = ({ real: realPath, typed: absolutePath }: Place, context: Context): boolean =>
  hasSecretName(realPath) ||
  (absolutePath !== realPath && hasSecretName(absolutePath)) ||
  getAppPaths(context).secretPaths.some((path) => isInside(path, realPath))

/** Returns the rule target of a path and its aliases. Unlike `readAccess`, it never sets `ask`. */
export function getPathTargets(
  { real: realPath, typed: absolutePath, name }: Place,
  { workspace }: Pick<Context, 'workspace'>,
): { targets: string[]; aliases: string[] } {
  const aliases =
    absolutePath === realPath ? [realPath] : [realPath, absolutePath, toWorkspaceRelativePath(absolutePath, workspace)]
  if (isInside(home, realPath)) aliases.push(`~/${stripDirectoryPrefix(home, realPath)}`)
  if (absolutePath !== realPath && isInside(home, absolutePath))
    aliases.push(`~/${stripDirectoryPrefix(home, absolutePath)}`)
  return { targets: [name], aliases }
}

export function readAccess(resolvedPath: Place, context: Context): Access {
  const pathTargets = getPathTargets(resolvedPath, context)
  if (context.isSpill(resolvedPath.real)) return pathTargets
  const requiresExactRule = isSecret(resolvedPath, context)
  return {
    ...pathTargets,
    exact: requiresExactRule,
    ask: requiresExactRule || !isInside(context.projectRoot, resolvedPath.real),
  }
}

export async function getWriteAccess(resolvedPath: Place, context: Context): Promise<Access & { summary: string }> {
  const { isProtectedFile } = await import('./protected/protected-paths.ts')
  const isProtected = await isProtectedFile(resolvedPath, context, context.signal)
  const requiresExactRule = isProtected || isSecret(resolvedPath, context)
  return {
    ...getPathTargets(resolvedPath, context),
    summary: isProtected ? `${resolvedPath.name} (protected: it takes effect outside the sandbox)` : resolvedPath.name,
    exact: requiresExactRule,
    ask: requiresExactRule || !isInside(context.projectRoot, resolvedPath.real),
  }
}

/** Evaluates the rules for `read`. Every tool that reveals file content must apply the result. */
export const evaluateReadRules = ({ targets, aliases, ask, exact }: Access, context: Context): PermissionDecision =>
  context.verdict(READ_PERMISSION, { targets, aliases, ask, exact, readOnly: true })

/** Evaluates the user's `read` rules for `resolvedPath`. Pass `toolName` if the caller prompts for an `ask` result. */
export function readRule(resolvedPath: Place, context: Context, toolName?: string): PermissionDecision {
  const pathTargets = getPathTargets(resolvedPath, context)
  return toolName ? evaluateReadRulesForTool(toolName, pathTargets, context) : evaluateReadRules(pathTargets, context)
}

/** Evaluates the `read` rules for a call of `toolName`. */
export function evaluateReadRulesForTool(toolName: string, pathTargets: Access, context: Context): PermissionDecision {
  const decision = evaluateReadRules(pathTargets, context)
  // A tool that is allowed for every target never prompts, so `ask` becomes `deny`.
  return decision === 'ask' && context.verdict(toolName, { ask: true, exact: true }) === 'allow' ? 'deny' : decision
}
