// Lists the public API of a built checkout. No entry names a source file or a type that is not exported.
import { readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { API, SignatureKind, SymbolFlags } from 'typescript/sync'

/** The signal names come from @types/node. */
const SIGNAL_ENTRY = / = SIG[A-Z\d]+$/

/** Returns the entries of one type, such as `Tool.pre().summary`, `open(0).model` or `FailureKind = usage`. */
function listMembers(checker, exportedTypes, rootType, rootPath) {
  const entries = []
  const isDeclaredInPackage = ({ declarations }) => declarations.some(({ path }) => !path.includes('/node_modules/'))

  function visit(type, path, ancestorIds) {
    if (ancestorIds.includes(type.id)) return
    const visitChild = (child, childPath) => visit(child, childPath, [...ancestorIds, type.id])
    if (type.isStringLiteralType()) return entries.push(`${path} = ${type.value}`)
    const exportedName = exportedTypes.get((type.getAliasSymbol() ?? type.getSymbol())?.id)
    if (exportedName && exportedName !== path) return entries.push(`${path}: ${exportedName}`)
    if (type.isUnionType() || type.isIntersectionType()) {
      for (const member of type.getTypes()) visitChild(member, path)
      return
    }
    if (!type.isObjectType()) return
    if (type.isTypeReference()) for (const argument of checker.getTypeArguments(type)) visitChild(argument, path)
    if (checker.isArrayLikeType(type)) return
    for (const { valueType } of checker.getIndexInfosOfType(type)) visitChild(valueType, `${path}.*`)
    for (const signature of checker.getSignaturesOfType(type, SignatureKind.Call)) {
      for (const [index, parameter] of signature.getParameters().entries())
        visitChild(checker.getTypeOfSymbol(parameter), `${path}(${index})`)
      visitChild(checker.getReturnTypeOfSignature(signature), `${path}()`)
    }
    for (const property of checker.getPropertiesOfType(type)) {
      if (!isDeclaredInPackage(property) || property.name.includes('#')) continue
      entries.push(`${path}.${property.name}`)
      visitChild(checker.getTypeOfSymbol(property), `${path}.${property.name}`)
    }
  }

  visit(rootType, rootPath, [])
  return entries
}

function listExportedSymbols(program, file) {
  const { checker } = program.getProject()
  return checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(file))).map((symbol) => {
    const target = symbol.flags & SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol
    return { name: symbol.name, target, isType: Boolean(target.flags & SymbolFlags.Type) }
  })
}

/** Returns the runtime exports and the declared names of each entry point in the package.json of `packageRoot`. */
export function listPublicApi(packageRoot) {
  const manifestPath = join(packageRoot, 'package.json')
  const { exports } = JSON.parse(readFileSync(manifestPath, 'utf8'))
  const files = ['.', './kit'].map((subpath) => join(packageRoot, exports[subpath].types))
  const api = new API({ cwd: packageRoot })
  try {
    const program = api.createProgram(files, { strict: true, types: ['node'] })
    const { checker } = program.getProject()
    const [librarySymbols, kitSymbols] = files.map((file) => listExportedSymbols(program, file))
    const typeSymbols = [...librarySymbols, ...kitSymbols].filter(({ isType }) => isType)
    const exportedTypes = new Map(typeSymbols.map(({ name, target }) => [target.id, name]))
    const listEntries = ({ name, target, isType }) => {
      const type = isType ? checker.getDeclaredTypeOfSymbol(target) : checker.getTypeOfSymbol(target)
      return [name, ...listMembers(checker, exportedTypes, type, name)]
    }
    const listEntryPoint = (specifier, symbols) => ({
      values: Object.keys(createRequire(manifestPath)(specifier)).sort(),
      declarations: [...new Set(symbols.flatMap(listEntries))].filter((entry) => !SIGNAL_ENTRY.test(entry)).sort(),
    })
    return {
      pipechat: listEntryPoint('pipechat', librarySymbols),
      'pipechat/kit': listEntryPoint('pipechat/kit', kitSymbols),
    }
  } finally {
    api.close()
  }
}
